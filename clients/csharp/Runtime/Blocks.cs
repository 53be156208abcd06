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

        /// <summary>
        /// Ends it as failed. <paramref name="message"/> is kept only with Capture.Exceptions. An
        /// <paramref name="errorType"/> that is not one word of ASCII is taken as a part of the message.
        /// </summary>
        public void Fail(string errorType, string? message = null)
        {
            var isText = errorType?.Any(c => c <= ' ' || c > '~') == true;
            if (isText) message = message == null ? errorType : $"{errorType}: {message}";
            if (TryEnd()) WriteFailure(Recorder.Name(isText ? null : errorType) ?? "Failed", Recorder.Content(Capture.Exceptions, message), null);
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
        static readonly Dictionary<string, Capture> Contents = new Dictionary<string, Capture>
        {
            ["requestContent"] = Capture.Inputs, ["arguments"] = Capture.Arguments, ["error"] = Capture.Exceptions,
            ["result"] = Capture.Results, ["progressMessage"] = Capture.Results,
        };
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

        /// <summary>
        /// Records an entry of the game's own kind, such as "quest.offered". Its details are kept, but
        /// "arguments", "result" and "error" among them only with their classes of content.
        /// </summary>
        public void Event(string kind, object? details = null)
        {
            var kept = Recorder.Copy(details);
            (kept as Fields)?.RemoveAll(field => Contents.TryGetValue(field.Key, out var content) && !Recorder.Captures(content));
            if (string.IsNullOrWhiteSpace(Recorder.Name(kind)) || Reserved.IsMatch(kind)) Recorder.Warn("An event was left out, since its kind is reserved or is no name.");
            else Recorder.Write(kind, Origin, kept);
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
        // Each attempt that may have used tokens has the six arguments of Usage here.
        readonly List<double?[]> attempts = new List<double?[]>();
        double?[]? attempt;
        object? partial;
        int streaming, retries;

        internal ModelCall(Recorder recorder, Origin run, string runId, int turn, string? provider, string? model, Fields request) : base(recorder, run)
        {
            (this.runId, this.turn, this.provider, requestedModel) = (runId, turn, provider, model);
            recorder.Begin(this, "model.request.started", request);
        }

        /// <summary>The reply has begun. Only the first call counts, so it can stand in a streaming loop.</summary>
        public void FirstToken()
        {
            Count();
            if (Interlocked.Exchange(ref streaming, 1) == 0 && IsOpen)
                Recorder.Write("kernel.messagestarted", Origin, new Fields { ["runId"] = runId, ["turn"] = turn, ["streamEvent"] = "Started" });
        }

        /// <summary>An attempt has failed, and the provider is asked again. The attempts' usage adds up, and is unknown if one had a first token but no counts.</summary>
        public void Retry()
        {
            lock (attempts) (attempt, retries) = (null, retries + 1);
        }

        /// <summary>
        /// The counts that the provider reported for this attempt, and its cost. A later call replaces only those that it gives, and one that is
        /// never given is unknown. <paramref name="inputTokens"/> includes the cached tokens, and <paramref name="outputTokens"/> the reasoning tokens.
        /// </summary>
        public void Usage(long? inputTokens = null, long? outputTokens = null, long? cacheReadTokens = null,
            long? cacheWriteTokens = null, long? reasoningTokens = null, double? cost = null)
        {
            if (!IsOpen) IsTooLate();
            Count(inputTokens, outputTokens, cacheReadTokens, cacheWriteTokens, reasoningTokens, cost);
        }

        void Count(params double?[] given)
        {
            lock (attempts)
            {
                if (attempt == null) attempts.Add(attempt = new double?[6]);
                for (var i = 0; i < given.Length; i++) attempt[i] = given[i] ?? attempt[i];
            }
        }

        Fields? Total()
        {
            double? Sum(int i) => attempts.Aggregate((double?)0, (sum, each) => sum + each[i]);
            long? Share(int i) => attempts.Any(each => each[i] != null) ? (long?)attempts.Sum(each => each[i]) : null;
            lock (attempts)
            {
                // An entry counts the cached tokens apart. An input count that is smaller than they are did so already.
                var (input, output, cached) = ((long?)Sum(0), (long?)Sum(1), (Share(2) ?? 0) + (Share(3) ?? 0));
                var fresh = input >= cached ? input - cached : input;
                return attempts.All(each => each.All(count => count == null)) ? null : new Fields
                {
                    ["inputTokens"] = fresh, ["outputTokens"] = output, ["cacheReadTokens"] = Share(2), ["cacheWriteTokens"] = Share(3),
                    ["reasoningTokens"] = Share(4), ["totalTokens"] = fresh + cached + output,
                    ["cost"] = new Fields { ["known"] = Sum(5) != null, ["total"] = Sum(5) },
                };
            }
        }

        /// <summary>Ends the call as a success.</summary>
        /// <param name="result">The reply, as text or as a message. It is kept only with Capture.Results.</param>
        /// <param name="requestedTools">The names of the tools that the reply asks for.</param>
        /// <param name="stopReason">Why the model stopped.</param>
        /// <param name="id">The provider's id for the response.</param>
        /// <param name="model">The model that answered.</param>
        public void Complete(object? result = null, IReadOnlyCollection<string>? requestedTools = null, string? stopReason = null, string? id = null, string? model = null)
        {
            Count();
            if (TryEnd()) End("Completed", Total(), new Fields
            {
                ["responseModel"] = Recorder.Name(model), ["responseId"] = Recorder.Name(id), ["stopReason"] = Recorder.Name(stopReason),
                ["requestedTools"] = (Recorder.Copy(requestedTools) as List<object?>)?.Select(name => (object?)Recorder.Name(name as string)).ToList(),
                ["result"] = Recorder.Content(Capture.Results, result),
            });
        }

        /// <summary>As Block.Fail. <paramref name="result"/> is what came of a broken stream, and is kept only with Capture.Results.</summary>
        public void Fail(string errorType, string? message = null, object? result = null) => After(result).Fail(errorType, message);

        /// <summary>As Block.Fail, with what came of a broken stream.</summary>
        public bool Fail(Exception error, object? result) => After(result).Fail(error);

        Block After(object? result)
        {
            if (result != null) FirstToken();
            partial = Recorder.Content(Capture.Results, result);
            return this;
        }

        private protected override void WriteFailure(string errorType, object? message, Exception? error)
        {
            // A failure without usage reads as free. That is not known of a call that may have had its reply.
            if (errorType == NotCompleted) Count();
            var usage = Total() ?? (errorType == NotCompleted ? new Fields() : null);
            End("Failed", usage, new Fields { ["errorType"] = errorType, ["error"] = message, ["result"] = partial });
        }

        void End(string streamEvent, Fields? usage, Fields outcome)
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
