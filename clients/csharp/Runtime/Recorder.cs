#nullable enable
using System;
using System.Collections;
using System.Collections.Generic;
using System.Linq;
using System.Text;

namespace OtelGameTrace
{
    /// <summary>
    /// Records a game's agents in one file or set of files. It serves any number of threads and
    /// tasks, and never throws. The record is sealed by Dispose, or when the game exits.
    /// </summary>
    public sealed partial class Recorder : IDisposable
    {
        // This leaves room in a line for the envelope.
        const int MaxDetailsBytes = Journal.MaxLineBytes - (64 << 10);
        static readonly HashSet<Recorder> Unsealed = new HashSet<Recorder>();

        // No code of the game's runs under `writing`. `changing` puts mutations and snapshots in order.
        readonly object writing = new object(), changing = new object();
        readonly HashSet<string> warned = new HashSet<string>();
        readonly string path;
        readonly Capture capture;
        readonly Func<object?>? world;
        readonly Func<object, object?>? convert;
        readonly Action<string>? onWarning;
        Journal? journal;
        string timeline = "main";

        /// <summary>Why the record could not be opened or has stopped, or null. The game goes on, unrecorded.</summary>
        public string? Error { get; private set; }

        /// <summary>After Dispose, the hash of the seal. Keep it elsewhere, for `gametrace verify --expect-head`.</summary>
        public string? Head { get; private set; }

        static Recorder()
        {
            AppDomain.CurrentDomain.ProcessExit += (sender, args) => SealAll();
#if UNITY_5_3_OR_NEWER
            UnityEngine.Application.quitting += SealAll;
#endif
#if UNITY_EDITOR
            UnityEditor.AssemblyReloadEvents.beforeAssemblyReload += SealAll;
#endif
        }

        /// <summary>Begins a record at <paramref name="path"/>, or goes on with the one that is there.</summary>
        public Recorder(string path, RecorderOptions? options = null)
        {
            options ??= new RecorderOptions();
            (this.path, capture, world, convert, onWarning) = (path, options.Capture, options.World, options.Convert, options.OnWarning);
            var classes = new[] { "inputs", "arguments", "results", "exceptions" }.Where((name, bit) => Captures((Capture)(1 << bit)));
            var header = new Fields
            {
                ["resource"] = new Fields { ["service.name"] = Name(options.Service) ?? "gametrace", ["telemetry.sdk.language"] = "dotnet" },
                ["capture"] = new List<object?>(classes),
                ["redact"] = false,
                ["labels"] = Labels(options.Labels),
            };
            try
            {
                journal = new Journal(path, options.MaxFileBytes);
                journal.Open(header);
            }
            catch (Exception error)
            {
                Stop($"Cannot record in {path}: {error.Message.TrimEnd('.')}. Give another path.");
                Warn(Error!);
                return;
            }
            lock (Unsealed) Unsealed.Add(this);
            if (journal.LacksLock) Warn($"{path} cannot be locked here, so readers will not see that it is live. Let only one game write it.");
            if (world != null) Snapshot(journal.Resumed ? "resume" : "start", null);
        }

        /// <summary>Begins one actor's handling of one input.</summary>
        /// <param name="session">The save or the match.</param>
        /// <param name="actor">Who acts.</param>
        /// <param name="inputId">Names this one input, and is made up if not given. An actor's runs that share it in a session count as attempts at one input.</param>
        /// <param name="tick">The game's time.</param>
        /// <param name="input">What the actor was given. It is kept only with Capture.Inputs.</param>
        /// <param name="inputType">The kind of input, such as "chat".</param>
        /// <param name="labels">Small facts about this run, on top of the record's.</param>
        public Run Run(string session, string actor, string? inputId = null, long? tick = null,
            object? input = null, string? inputType = null, IDictionary? labels = null)
        {
            var origin = OriginOf(session, actor, tick);
            origin.Input = Id(inputId) ?? Origin.NewId(16);
            var payload = Content(Capture.Inputs, input);
            return new Run(this, origin, new Fields
            {
                ["type"] = Name(inputType), ["payload"] = payload,
                ["payloadOmitted"] = input != null && payload == null ? true : (bool?)null,
                ["labels"] = Labels(labels),
            });
        }

        /// <summary>Begins a JSON Patch without steps, to be given to a Mutate.</summary>
        public Patch Patch() => new Patch(new Copier(convert, isState: true));

        /// <summary>A change of another type. Replay knows "json.merge", and any other needs a world written in Python.</summary>
        public Mutation Mutation(string type, object? payload) => new Mutation(type, payload, new Copier(convert, isState: true));

        /// <summary>
        /// Records a change that was made outside any run. Report changes in their order, and before
        /// the next Checkpoint. Replay skips an <paramref name="operationId"/> that it has met before.
        /// </summary>
        public void Mutate(Mutation mutation, string? operationId = null, string? session = null, string? actor = null, long? tick = null) =>
            Mutate(OriginOf(session, actor, tick), mutation, operationId, tick, null);

        /// <summary>Records a measure of the game, such as the gold that is left, outside any run.</summary>
        public void Score(string name, double value, string? session = null, string? actor = null, long? tick = null) =>
            Score(OriginOf(session, actor, tick), name, value);

        /// <summary>
        /// Records the world's hash for replay to compare, and returns it, or null if the world cannot be
        /// read. With <paramref name="keepState"/> the state is stored too, so that a mismatch can name its fields.
        /// </summary>
        public string? Checkpoint(long? tick = null, bool keepState = false)
        {
            lock (changing)
            {
                if (!TryReadWorld(out var state)) return null;
                var hash = Json.WorldHash(state);
                var details = new Fields { ["hash"] = hash };
                Use(open => open.MakeRoom(256));
                // Only here is the world known to hold no change that is still to be reported.
                if (journal?.HasSnapshot == false) WriteState("world.snapshot", tick, new Fields { ["reason"] = "rotation" }, state);
                if (keepState) WriteState("world.checkpoint", tick, details, state);
                else Use(open => open.Append("world.checkpoint", OriginOf(null, null, tick), Json.Text(details)));
                return hash;
            }
        }

        /// <summary>
        /// The game has loaded a save, so this records a snapshot of the world as it now is.
        /// <paramref name="tick"/> is the save's own, and <paramref name="timeline"/> names the new branch of play.
        /// </summary>
        public void Load(long? tick = null, string? timeline = null)
        {
            lock (changing)
            {
                this.timeline = Id(timeline) ?? this.timeline;
                Snapshot("load", tick);
            }
        }

        /// <summary>Seals the record. Whatever is still open reads as unfinished. It takes no checkpoint, since the world may be half gone.</summary>
        public void Dispose()
        {
            StopListening();
            if (journal != null) Use(open =>
            {
                open.Seal();
                Head = open.Head;
                Stop(null);
            });
            lock (Unsealed) Unsealed.Remove(this);
        }

        static void SealAll()
        {
            Recorder[] all;
            lock (Unsealed) all = Unsealed.ToArray();
            foreach (var recorder in all) recorder.Dispose();
        }

        // Listener.cs has these, where the runtime has ActivityListener.
        partial void StopListening();
        partial void AddCaller(Fields details);
        partial void Enter(Block block);

        internal void Begin(Block block, string kind, Fields details)
        {
            if (!(block is Run)) AddCaller(details);
            Write(kind, block.Origin, details);
            Enter(block);
        }

        /// <summary>Returns the operation's id. <paramref name="tool"/> names the tool call that made the change.</summary>
        internal string Mutate(Origin parent, Mutation? mutation, string? operationId, long? tick, Fields? tool)
        {
            var origin = parent.Child();
            origin.Tick = tick ?? origin.Tick;
            var given = Id(operationId);
            var id = given ?? Origin.NewId(16);
            var details = new Fields { ["operationId"] = id, ["status"] = "committed", ["type"] = Name(mutation?.Type) };
            if (given == null) details["generatedId"] = true;
            if (tool != null) details.AddRange(tool);
            AddCaller(details);

            var size = SizeOf(Json.Text(mutation?.Payload));
            var problem = mutation == null ? "it is null" : size > MaxDetailsBytes ? "it is over 10 MiB" : mutation.Copier.Problem;
            details.Add(problem == null ? ("payload", mutation!.Payload) : ("payloadOmitted", true));
            if (problem != null) Warn($"A mutation was recorded without its payload, so replay stops there: {problem}.");

            lock (changing) Use(open =>
            {
                open.MakeRoom(size + 256);
                if (world != null && !open.HasSnapshot) details["snapshotFollows"] = true;
                open.Append("world.mutation", origin, Json.Text(details));
            });
            return id;
        }

        internal void Score(Origin origin, string name, double value)
        {
            if (Name(name) is { } kept && double.IsFinite(value)) Write("score.recorded", origin, new Fields { ["name"] = kept, ["value"] = value });
            else Warn("A score was left out. It needs a name and a finite number.");
        }

        void Snapshot(string reason, long? tick)
        {
            var details = new Fields { ["reason"] = reason };
            // The game may have come back from an older save, so its operation ids are free again.
            if (reason == "resume") details["rewoundTo"] = 0;
            if (TryReadWorld(out var state)) WriteState("world.snapshot", tick, details, state, mayRotate: true);
            else Write("world.snapshot", OriginOf(null, null, tick), details); // Replay reports a gap here.
        }

        bool TryReadWorld(out object? state)
        {
            string? problem;
            state = null;
            try
            {
                var copier = new Copier(convert, isState: true);
                state = copier.Copy(world?.Invoke());
                problem = world == null ? "RecorderOptions.World is not set" : copier.Problem;
            }
            catch (Exception error)
            {
                problem = $"RecorderOptions.World threw {error.GetType().Name}";
            }
            if (problem == null) return true;
            var message = $"A snapshot or a checkpoint of the world is missing: {problem}.";
            if (Warn(message)) Write("recording.note", null, new Fields { ["message"] = message });
            return false;
        }

        /// <summary>A state that does not fit in a line is written in parts, all in one file.</summary>
        void WriteState(string kind, long? tick, Fields details, object? state, bool mayRotate = false)
        {
            details.Add(("state", state));
            var text = Json.Text(details);
            var size = SizeOf(text);
            Use(open =>
            {
                if (mayRotate) open.MakeRoom(size);
                if (size > MaxDetailsBytes)
                {
                    var parts = 0;
                    for (int start = 0, end; start < text.Length; start = end)
                    {
                        end = Math.Min(start + (256 << 10), text.Length);
                        if (char.IsHighSurrogate(text[end - 1])) end++;
                        open.Append("recording.part", null, Json.Text(new Fields { ["part"] = ++parts, ["text"] = text.Substring(start, end - start) }));
                    }
                    details[details.Count - 1] = ("parts", parts);
                    text = Json.Text(details);
                }
                open.Append(kind, OriginOf(null, null, tick), text);
                if (kind == "world.snapshot") open.NoteSnapshot(size);
            });
        }

        /// <summary>In details that do not fit in a line, a marker stands for each large value.</summary>
        internal void Write(string kind, Origin? origin, object? details, DateTime? time = null)
        {
            if (Error != null) return;
            var text = details == null ? null : Json.Text(details);
            if (SizeOf(text) > MaxDetailsBytes)
            {
                Warn($"Part of a {kind} entry was left out, since a line may have 10 MiB.");
                text = Json.Text(Shortened(details, levels: kind == "otel.span" ? 2 : 1));
                if (SizeOf(text) > MaxDetailsBytes) text = Json.Text(Shortened(details, levels: 0));
            }
            Use(open =>
            {
                open.MakeRoom(SizeOf(text));
                open.Append(kind, origin, text, time);
            });
        }

        static object? Shortened(object? value, int levels)
        {
            var length = Json.Text(value).Length;
            if (length <= 64 << 10) return value;
            if (levels == 0 || !(value is Fields fields)) return new Fields { ["truncated"] = true, ["originalCharacters"] = length };
            var kept = new Fields();
            foreach (var (key, item) in fields) kept.Add((key, Shortened(item, levels - 1)));
            return kept;
        }

        static int SizeOf(string? text) => Encoding.UTF8.GetByteCount(text ?? "");

        /// <summary>Takes a turn at the journal. After a failure it stays unsealed, since it is not whole.</summary>
        void Use(Action<Journal> work)
        {
            lock (writing)
            {
                try
                {
                    if (journal != null)
                    {
                        work(journal);
                        return;
                    }
                }
                catch (Exception error)
                {
                    Stop($"Recording in {path} has stopped, because a write failed: {error.Message}");
                }
            }
            Warn(Error ?? $"{path} is sealed, so what came later was left out. Keep the Recorder until the game ends.");
        }

        void Stop(string? error)
        {
            journal?.Dispose();
            (journal, Error) = (null, error);
        }

        /// <summary>Returns whether the message is new.</summary>
        internal bool Warn(string message)
        {
            lock (warned)
                if (warned.Count >= 100 && message != Error || !warned.Add(message)) return false;
            try
            {
                if (onWarning != null) onWarning(message);
#if UNITY_5_3_OR_NEWER
                else UnityEngine.Debug.LogWarning("gametrace: " + message);
#else
                else Console.Error.WriteLine("gametrace: " + message);
#endif
            }
            catch (Exception) { } // There is nobody left to tell.
            return true;
        }

        Origin OriginOf(string? session, string? actor, long? tick) =>
            new Origin { Session = Id(session), Actor = Id(actor), Timeline = timeline, Tick = tick };

        internal bool Captures(Capture content) => (capture & content) != 0;

        /// <summary>A copy of the value if its class is captured, and otherwise null.</summary>
        internal object? Content(Capture content, object? value) => Captures(content) ? Copy(value) : null;

        internal object? Copy(object? value)
        {
            var copier = new Copier(convert, isState: false);
            var copy = copier.Copy(value);
            if (copier.Problem != null) Warn($"An \"unrecordable\" marker stands for some content: {copier.Problem}.");
            return copy;
        }

        static bool IsName(string text) => text.Length <= 200
            ? text.IndexOf('\n') < 0
            : text.Length <= 1024 && text.All(c => c > ' ' && c < 127 && c != '"');

        /// <summary>A name is one short line. Anything longer may be content, and is left out.</summary>
        internal string? Name(string? text)
        {
            if (text == null || IsName(text)) return text;
            Warn("A name was left out, since it may be content. Give one line of up to 200 characters.");
            return null;
        }

        /// <summary>An id that is no name gives way to its digest, so that ids stay apart.</summary>
        internal string? Id(string? text)
        {
            if (string.IsNullOrWhiteSpace(text)) return null;
            if (IsName(text)) return text;
            Warn("An id that may be content is recorded as its digest. Give one line of up to 200 characters.");
            return Json.WorldHash(text).Substring(0, 32);
        }

        Fields? Labels(IDictionary? labels)
        {
            if (!(Copy(labels) is Fields given)) return null;
            var kept = new Fields();
            kept.AddRange(given.Where(label => label.Key != "unrecordable" && IsName(label.Key) && label.Value switch
            {
                string text => IsName(text),
                double number => double.IsFinite(number),
                var other => other is ValueType,
            }).Take(32));
            if (kept.Count < given.Count) Warn("A label was left out. Give up to 32, each short text, a number or a truth value.");
            return kept.Count > 0 ? kept : null;
        }
    }
}
