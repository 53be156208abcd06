#if NET
#nullable enable
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Linq;
using System.Text.RegularExpressions;
using System.Threading;

namespace OtelGameTrace
{
    // This part stores other libraries' spans. It leaves Activity.Current alone, so a span that
    // begins inside one of our blocks is put into that block's trace only in the record.
    public sealed partial class Recorder
    {
        static readonly string[] Sources = { "Experimental.Microsoft.Extensions.AI", "Microsoft.Extensions.AI", "Microsoft.SemanticKernel" };

        // Numbers and truth values are always kept, and text only under these names.
        static readonly Regex Names = new Regex(@"^(gametrace\.(?!input\.payload|request$|reply$).*|error\.type|exception\.type|gen_ai\.(system|provider\.name"
            + @"|operation\.name|conversation\.id|agent\.(id|name)|workflow\.name|output\.type|request\.model"
            + @"|response\.(id|model|finish_reasons?)|tool\.(name|type|call\.id)))$");

        // An event's attribute is also looked up as "event name/key".
        static readonly (Capture Class, Regex Keys)[] Contents =
        {
            (Capture.Inputs, new Regex(@"^gen_ai\.(input\.messages|system_instructions|prompt|tool\.definitions|\w+\.message/.*)$")),
            (Capture.Arguments, new Regex(@"^gen_ai\.tool\.call\.arguments$")),
            (Capture.Results, new Regex(@"^gen_ai\.(output\.messages|completion|tool\.call\.result|choice/.*)$")),
            (Capture.Exceptions, new Regex(@"^(exception\.(message|stacktrace)|error\.message)$")),
        };

        sealed record Entered(Block Block, Entered? Outer);
        // This is where a span stands in the record, and the innermost block that it began in.
        sealed record Place(Origin Origin, Block? Block);

        readonly AsyncLocal<Entered?> entered = new AsyncLocal<Entered?>();
        readonly string placeKey = "gametrace." + Origin.NewId(16);
        ActivityListener? listener;

        /// <summary>After Listen, the run that the calling code is in, for a tool that a framework calls.</summary>
        public Run? CurrentRun => OpenBlocks().Select(each => each.Block).OfType<Run>().FirstOrDefault();

        /// <summary>
        /// From now on, records the spans of Microsoft.Extensions.AI and Semantic Kernel, and of any
        /// ActivitySource whose name begins with one of <paramref name="moreSources"/>.
        /// </summary>
        public void Listen(params string[] moreSources)
        {
            var prefixes = Sources.Concat(moreSources ?? Sources).Where(prefix => prefix != null).ToArray();
            var added = new ActivityListener
            {
                ShouldListenTo = source => prefixes.Any(prefix => source.Name.StartsWith(prefix, StringComparison.Ordinal)),
                Sample = (ref ActivityCreationOptions<ActivityContext> options) => ActivitySamplingResult.AllData,
                ActivityStarted = activity => Store(activity, hasEnded: false),
                ActivityStopped = activity => Store(activity, hasEnded: true),
            };
            Interlocked.Exchange(ref listener, added)?.Dispose();
            ActivitySource.AddActivityListener(added);
        }

        partial void StopListening() => Interlocked.Exchange(ref listener, null)?.Dispose();

        partial void Enter(Block block)
        {
            if (listener != null) entered.Value = new Entered(block, OpenBlocks().FirstOrDefault());
        }

        /// <summary>A call or a mutation names the span that it began in, so that blame finds a framework's tool.</summary>
        partial void AddCaller(Fields details)
        {
            if (listener != null && Around(Activity.Current, OpenBlocks().FirstOrDefault()?.Block) is { } span)
                details["caller"] = new Fields { ["traceId"] = span.Trace, ["spanId"] = span.Span };
        }

        IEnumerable<Entered> OpenBlocks()
        {
            for (var each = entered.Value; each != null; each = each.Outer)
                if (each.Block.IsOpen) yield return each;
        }

        /// <summary>The nearest recorded span from this activity upwards, unless the block lies inside that.</summary>
        Origin? Around(Activity? activity, Block? block)
        {
            for (; activity != null; activity = activity.Parent)
                if (activity.GetCustomProperty(placeKey) is Place place) return place.Block == block ? place.Origin : null;
            return null;
        }

        void Store(Activity activity, bool hasEnded)
        {
            try
            {
                if (!(activity.GetCustomProperty(placeKey) is Place place))
                {
                    var block = OpenBlocks().FirstOrDefault()?.Block;
                    var hasIds = activity.IdFormat == ActivityIdFormat.W3C;
                    var above = Around(activity.Parent, block) ?? block?.Origin ?? new Origin { Trace = hasIds ? activity.TraceId.ToHexString() : null };
                    activity.SetCustomProperty(placeKey, place = new Place(above.Child(), block));
                    if (hasIds) place.Origin.Span = activity.SpanId.ToHexString();
                }
                Write(hasEnded ? "otel.span" : "otel.span.started", place.Origin, DetailsOf(activity, hasEnded), activity.StartTimeUtc + activity.Duration);
            }
            catch (Exception error)
            {
                var message = $"A span could not be recorded, because of {error.GetType().Name}.";
                Warn(message);
                Write("recording.note", null, new Fields { ["message"] = message, ["hole"] = true });
            }
        }

        Fields DetailsOf(Activity activity, bool hasEnded)
        {
            var withheld = new SortedSet<string>(StringComparer.Ordinal);
            T Withhold<T>(string key, T standIn)
            {
                withheld.Add(key);
                return standIn;
            }
            Fields Admit(IEnumerable<KeyValuePair<string, object?>> tags, string eventName)
            {
                var kept = new Fields();
                foreach (var (key, value) in tags.Where(tag => tag.Value != null).DistinctBy(tag => tag.Key))
                    kept[key] = Admitted(key, value, eventName) ?? Withhold<object?>(key, null);
                return kept;
            }

            // A name of more than two words, apart from the names in its attributes, may be a prompt.
            var name = activity.DisplayName;
            var bare = new[] { "gen_ai.agent.name", "gen_ai.request.model", "gen_ai.tool.name" }
                .Aggregate(name, (rest, key) => activity.GetTagItem(key) is string { Length: > 0 } known ? rest.Replace(known, "") : rest);
            var isPlain = IsName(name) && bare.Count(c => c == ' ') < 2 && bare.All(c => c < 127);
            var events = activity.Events.Select(each => (object?)new Fields
            {
                ["name"] = Regex.IsMatch(each.Name, @"^[A-Za-z_][A-Za-z0-9_.]{0,99}$") ? each.Name : Withhold("event.name", "event"),
                ["time"] = Journal.Stamp(each.Timestamp.UtcDateTime),
                ["attributes"] = Admit(each.Tags, each.Name),
            }).ToList();
            return new Fields
            {
                ["name"] = isPlain || Captures(Capture.Inputs) ? name : Withhold("span.name", "(withheld)"),
                ["kind"] = activity.Kind.ToString().ToLowerInvariant(),
                ["startTime"] = hasEnded ? Journal.Stamp(activity.StartTimeUtc) : null,
                ["status"] = activity.Status == ActivityStatusCode.Unset ? null : activity.Status.ToString().ToLowerInvariant(),
                ["statusMessage"] = activity.StatusDescription == null || Captures(Capture.Exceptions) ? activity.StatusDescription : Withhold<string?>("status.message", null),
                ["scope"] = activity.Source.Name,
                ["scopeVersion"] = activity.Source.Version is { Length: > 0 } version ? version : null,
                ["attributes"] = Admit(activity.TagObjects, ""),
                ["events"] = events.Count > 0 ? events : null,
                ["withheld"] = withheld.Count > 0 ? new List<object?>(withheld.Take(100)) : null,
            };
        }

        object? Admitted(string key, object? value, string eventName)
        {
            foreach (var (content, keys) in Contents)
                if (keys.IsMatch(key) || keys.IsMatch($"{eventName}/{key}")) return Content(content, value);
            if (Names.IsMatch(key)) return Copy(value);
            return Copier.Scalar(value) as ValueType;
        }
    }
}
#endif
