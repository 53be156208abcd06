#nullable enable
using System.Collections.Generic;

namespace OtelGameTrace
{
    /// <summary>A change that the game has made to its world. Each value is copied when it is given.</summary>
    public class Mutation
    {
        internal readonly string Type;
        internal readonly Copier Copier;
        internal readonly object? Payload;

        internal Mutation(string type, object? payload, Copier copier) => (Type, Copier, Payload) = (type, copier, copier.Copy(payload));
    }

    /// <summary>A JSON Patch (RFC 6902). A path is a JSON Pointer, such as "/player/gold".</summary>
    public sealed class Patch : Mutation
    {
        internal Patch(Copier copier) : base("json.patch", new List<object>(), copier) { }

        /// <summary>A key was set, or an item was put into a list. The last step "-" is a list's end.</summary>
        public Patch Add(string path, object? value) => Step(("op", "add"), ("path", path), ("value", Copier.Copy(value)));

        /// <summary>A value that was there has changed.</summary>
        public Patch Replace(string path, object? value) => Step(("op", "replace"), ("path", path), ("value", Copier.Copy(value)));

        /// <summary>A key or an item was taken out.</summary>
        public Patch Remove(string path) => Step(("op", "remove"), ("path", path));

        Patch Step(params (string, object?)[] keys)
        {
            var step = new Fields();
            step.AddRange(keys);
            ((List<object?>)Payload!).Add(step);
            return this;
        }
    }
}
