#nullable enable
using System;
using System.Collections;
using System.Collections.Generic;
using System.Linq;
using System.Text.RegularExpressions;
using System.Threading;

namespace OtelGameTrace
{
    /// <summary>
    /// A run or a call, which ends at its first Complete, Fail or Dispose. Dispose cannot see an
    /// exception, so a block that it ends has failed, with the error type "NotCompleted".
    /// </summary>
    public abstract class Block : IDisposable
    {
        private protected const string NotCompleted = "NotCompleted";
        private protected readonly Recorder Recorder;
        internal readonly Origin Origin;
        int ended;

        private protected Block(Recorder recorder, Origin parent) => (Recorder, Origin) = (recorder, parent.Child());

        /// <summary>The id of the run's trace, as Jaeger shows it.</summary>
        public string TraceId => Origin.Trace!;

        internal bool IsOpen => Volatile.Read(ref ended) == 0;

        /// <summary>Ends it as failed. <paramref name="message"/> is kept only with Capture.Exceptions.</summary>
        public void Fail(string errorType, string? message = null)
        {
            if (TryEnd()) WriteFailure(Recorder.Name(errorType) ?? "Failed", Recorder.Content(Capture.Exceptions, message), null);
        }

        /// <summary>
        /// Ends it as failed by this exception, whose text is kept only with Capture.Exceptions. It returns
        /// false, so that <c>catch (Exception e) when (tool.Fail(e)) { }</c> lets the exception go on its way.
        /// </summary>
        public bool Fail(Exception error)
        {
            string? message = null;
            try { if (Recorder.Captures(Capture.Exceptions)) message = error.Message; }
            catch (Exception) { } // The game's own Message may throw.
            if (TryEnd()) WriteFailure(error?.GetType().Name ?? "Failed", message, error);
            return false;
        }

        /// <summary>Ends it as failed, unless it has ended.</summary>
        public void Dispose()
        {
            if (Interlocked.Exchange(ref ended, 1) != 0) return;
            WriteFailure(NotCompleted, null, null);
            Recorder.Warn($"A {GetType().Name} was left without Complete or Fail, as by an exception, so it is recorded as failed.");
        }

        private protected abstract void WriteFailure(string errorType, object? message, Exception? error);

        private protected bool TryEnd() => Interlocked.Exchange(ref ended, 1) == 0 || IsTooLate();

        private protected bool IsTooLate()
        {
            Recorder.Warn($"A {GetType().Name} had ended, so what came later was left out. Call Complete or Fail last, and once.");
            return false;
        }
    }

    /// <summary>One actor's handling of one input. Its calls may overlap, and come from any thread or task.</summary>
    public sealed class Run : Block
    {
        static readonly Regex Reserved = new Regex(@"^(recording|world|kernel|otel|tool\.approval)\.|^(input\.received|model\.request\.started|run\.completed|run\.failed)$");
        readonly string id = Origin.NewId(16);
        int turns, toolCalls;

        internal Run(Recorder recorder, Origin origin, Fields details) : base(recorder, origin) =>
            recorder.Begin(this, "input.received", details);

        /// <summary>Begins one request to a model, with its retries.</summary>
        /// <param name="provider">Who serves the model, such as "openai".</param>
        /// <param name="model">The model that is asked for.</param>
        /// <param name="messages">A prompt, or a list of dictionaries with "role" and "content". Without Capture.Inputs they are only counted.</param>
        /// <param name="tools">The list of tools on offer, which is counted or kept as the messages are.</param>
        /// <param name="system">A system prompt that stands apart from the messages.</param>
        public ModelCall ModelCall(string? provider = null, string? model = null, object? messages = null, object? tools = null, object? system = null)
        {
            if (messages is string || messages is IDictionary) messages = new[] { messages };
            (provider, model) = (Recorder.Name(provider), Recorder.Name(model));
            var content = new Fields
            {
                ["system"] = Recorder.Content(Capture.Inputs, system),
                ["messages"] = Recorder.Content(Capture.Inputs, messages),
                ["tools"] = Recorder.Content(Capture.Inputs, tools),
            };
            var turn = Interlocked.Increment(ref turns);
            return new ModelCall(Recorder, Origin, id, turn, provider, model, new Fields
            {
                ["runId"] = id, ["turn"] = turn, ["provider"] = provider,
                ["modelRequest"] = new Fields { ["model"] = model, ["messages"] = CountOf(messages), ["tools"] = CountOf(tools) },
                ["requestContent"] = content.Count > 0 ? content : null,
            });
        }

        /// <summary>
        /// Begins one use of a tool. <paramref name="callId"/> is the model's id for the call, and is made
        /// up if not given. <paramref name="arguments"/> are kept only with Capture.Arguments.
        /// </summary>
        public ToolCall Tool(string name, string? callId = null, object? arguments = null)
        {
            var number = Interlocked.Increment(ref toolCalls);
            var names = new Fields { ["tool"] = Recorder.Name(name), ["toolCallId"] = Recorder.Id(callId) ?? $"call-{number}" };
            return new ToolCall(Recorder, Origin, id, turns, names, Recorder.Content(Capture.Arguments, arguments));
        }

        /// <summary>As Recorder.Mutate, in this run's name. Give <paramref name="tick"/> if the game has moved on since the run began.</summary>
        public void Mutate(Mutation mutation, string? operationId = null, long? tick = null) =>
            Recorder.Mutate(Origin, mutation, operationId, tick, null);

        /// <summary>Records an entry of the game's own kind, such as "quest.offered". Its details are always kept.</summary>
        public void Event(string kind, object? details = null)
        {
            if (string.IsNullOrWhiteSpace(Recorder.Name(kind)) || Reserved.IsMatch(kind)) Recorder.Warn("An event was left out, since its kind is reserved or is no name.");
            else Recorder.Write(kind, Origin, Recorder.Copy(details));
        }

        /// <summary>Records a measure of this run, such as a judge's mark. Give a truth value as 1 or 0.</summary>
        public void Score(string name, double value) => Recorder.Score(Origin, name, value);

        /// <summary>Ends the run as a success.</summary>
        public void Complete()
        {
            if (TryEnd()) End("run.completed", new Fields { ["status"] = "Completed", ["succeeded"] = true });
        }

        private protected override void WriteFailure(string errorType, object? message, Exception? error)
        {
            if (error != null) End("run.failed", new Fields { ["exception"] = errorType, ["message"] = message });
            else End("run.completed", new Fields { ["status"] = errorType == "Completed" ? "Failed" : errorType, ["succeeded"] = false, ["error"] = message });
        }

        void End(string kind, Fields details)
        {
            details["turns"] = turns;
            details["toolCalls"] = toolCalls;
            Recorder.Write(kind, Origin, details);
        }

        static int? CountOf(object? list)
        {
            try { return (list as ICollection)?.Count ?? (list as IReadOnlyCollection<object>)?.Count; }
            catch (Exception) { return null; }
        }
    }

    /// <summary>One request to a model, with its retries.</summary>
    public sealed class ModelCall : Block
    {
        readonly string runId;
        readonly string? provider, requestedModel;
        readonly int turn;
        Fields? usage;
        int streaming, retries;

        internal ModelCall(Recorder recorder, Origin run, string runId, int turn, string? provider, string? model, Fields request) : base(recorder, run)
        {
            (this.runId, this.turn, this.provider, requestedModel) = (runId, turn, provider, model);
            recorder.Begin(this, "model.request.started", request);
        }

        /// <summary>The reply has begun. Only the first call counts, so it can stand in a streaming loop.</summary>
        public void FirstToken()
        {
            if (Interlocked.Exchange(ref streaming, 1) == 0 && IsOpen)
                Recorder.Write("kernel.messagestarted", Origin, new Fields { ["runId"] = runId, ["turn"] = turn, ["streamEvent"] = "Started" });
        }

        /// <summary>An attempt has failed, and the provider is asked again.</summary>
        public void Retry() => Interlocked.Increment(ref retries);

        /// <summary>
        /// The counts that the provider reported, and the cost. What is left out is unknown. <paramref name="inputTokens"/>
        /// includes the cached tokens, and <paramref name="outputTokens"/> includes the reasoning tokens.
        /// </summary>
        public void Usage(long? inputTokens = null, long? outputTokens = null, long? cacheReadTokens = null,
            long? cacheWriteTokens = null, long? reasoningTokens = null, double? cost = null)
        {
            if (!IsOpen) IsTooLate();
            // An entry counts the cached tokens apart. An input count that is smaller than they are did so already.
            var cached = (cacheReadTokens ?? 0) + (cacheWriteTokens ?? 0);
            var fresh = inputTokens >= cached ? inputTokens - cached : inputTokens;
            usage = new Fields
            {
                ["inputTokens"] = fresh, ["outputTokens"] = outputTokens,
                ["cacheReadTokens"] = cacheReadTokens, ["cacheWriteTokens"] = cacheWriteTokens,
                ["reasoningTokens"] = reasoningTokens, ["totalTokens"] = fresh + cached + outputTokens,
                ["cost"] = new Fields { ["known"] = cost != null, ["total"] = cost },
            };
        }

        /// <summary>Ends the call as a success.</summary>
        /// <param name="result">The reply, as text or as a message. It is kept only with Capture.Results.</param>
        /// <param name="requestedTools">The names of the tools that the reply asks for.</param>
        /// <param name="stopReason">Why the model stopped.</param>
        /// <param name="id">The provider's id for the response.</param>
        /// <param name="model">The model that answered.</param>
        public void Complete(object? result = null, IReadOnlyCollection<string>? requestedTools = null, string? stopReason = null, string? id = null, string? model = null)
        {
            if (TryEnd()) End("Completed", new Fields
            {
                ["responseModel"] = Recorder.Name(model), ["responseId"] = Recorder.Name(id), ["stopReason"] = Recorder.Name(stopReason),
                ["requestedTools"] = (Recorder.Copy(requestedTools) as List<object?>)?.Select(name => (object?)Recorder.Name(name as string)).ToList(),
                ["result"] = Recorder.Content(Capture.Results, result),
            });
        }

        private protected override void WriteFailure(string errorType, object? message, Exception? error)
        {
            // A failure without usage reads as free. That is not known of a call that may have had its reply.
            if (streaming == 1 || errorType == NotCompleted) usage ??= new Fields { ["cost"] = new Fields { ["known"] = false } };
            End("Failed", new Fields { ["errorType"] = errorType, ["error"] = message });
        }

        void End(string streamEvent, Fields outcome)
        {
            outcome.InsertRange(0, new Fields
            {
                ["runId"] = runId, ["turn"] = turn, ["provider"] = provider, ["requestedModel"] = requestedModel,
                ["usage"] = usage, ["streamEvent"] = streamEvent,
                ["providerAttempts"] = retries == 0 ? null : new Fields { ["retry"] = new Fields { ["attempts"] = retries + 1, ["retries"] = retries } },
            });
            Recorder.Write("kernel.messageended", Origin, outcome);
        }
    }

    /// <summary>One use of a tool. Fail takes a category, such as "InvalidArguments", "RuleRejected" or "Timeout".</summary>
    public sealed class ToolCall : Block
    {
        readonly Fields names, call;
        Fields? receipt;

        internal ToolCall(Recorder recorder, Origin run, string runId, int turn, Fields names, object? arguments) : base(recorder, run)
        {
            (this.names, call) = (names, new Fields { ["runId"] = runId, ["turn"] = turn });
            call.AddRange(names);
            var details = new Fields { ["arguments"] = arguments };
            details.InsertRange(0, call);
            recorder.Begin(this, "kernel.toolstarted", details);
        }

        /// <summary>As Run.Mutate, in this call's name.</summary>
        public void Mutate(Mutation mutation, string? operationId = null, long? tick = null) => receipt = new Fields
        {
            ["operationId"] = Recorder.Mutate(Origin, mutation, operationId, tick, names),
            ["status"] = "committed", ["dispatch"] = "executed", ["duplicateExecutionPrevented"] = false, ["recovered"] = false,
        };

        /// <summary>Ends the call as a success. <paramref name="result"/> is kept only with Capture.Results.</summary>
        public void Complete(object? result = null)
        {
            if (TryEnd()) End(new Fields { ["result"] = Recorder.Content(Capture.Results, result), ["toolError"] = false });
        }

        private protected override void WriteFailure(string errorType, object? message, Exception? error) => End(new Fields
        {
            ["errorType"] = error != null || errorType == NotCompleted ? errorType : null,
            ["error"] = message,
            ["toolError"] = true,
            ["failureCategory"] = error switch
            {
                null => errorType == NotCompleted ? "Unspecified" : errorType,
                TimeoutException => "Timeout",
                OperationCanceledException => "Cancelled",
                UnauthorizedAccessException => "Authorization",
                _ => "Internal",
            },
        });

        void End(Fields outcome)
        {
            outcome.InsertRange(0, call);
            outcome["action"] = receipt;
            Recorder.Write("kernel.toolended", Origin, outcome);
        }
    }
}
