#nullable enable
using System.Collections.Generic;

namespace OtelGameTrace
{
    /// <summary>A change that the game has made to its world.</summary>
    public class Mutation
    {
        internal readonly string Type;
        internal readonly object? Payload;

        /// <summary>Replay knows the types "json.patch" and "json.merge". Any other needs a world written in Python.</summary>
        public Mutation(string type, object? payload) => (Type, Payload) = (type, payload);
    }

    /// <summary>A JSON Patch (RFC 6902). A path is a JSON Pointer, such as "/player/gold".</summary>
    public sealed class Patch : Mutation
    {
        /// <summary>Begins a patch without steps.</summary>
        public Patch() : base("json.patch", new List<object>()) { }

        /// <summary>A key was set, or an item was put into a list. The last step "-" is a list's end.</summary>
        public Patch Add(string path, object? value) => Step(new Dictionary<string, object?> { ["op"] = "add", ["path"] = path, ["value"] = value });

        /// <summary>A value that was there has changed.</summary>
        public Patch Replace(string path, object? value) => Step(new Dictionary<string, object?> { ["op"] = "replace", ["path"] = path, ["value"] = value });

        /// <summary>A key or an item was taken out.</summary>
        public Patch Remove(string path) => Step(new Dictionary<string, object?> { ["op"] = "remove", ["path"] = path });

        Patch Step(object step)
        {
            ((List<object>)Payload!).Add(step);
            return this;
        }
    }
}
