#nullable enable
using System;
using System.Collections;

namespace OtelGameTrace
{
    /// <summary>The classes of content that are let into a record. Credentials in them are not taken out.</summary>
    [Flags]
    public enum Capture
    {
        /// <summary>Only names, ids, counts, times and the world are kept.</summary>
        None = 0,
        /// <summary>A run's input, and a request's messages, system prompt and tools.</summary>
        Inputs = 1,
        /// <summary>A tool's arguments.</summary>
        Arguments = 2,
        /// <summary>Models' replies and tools' results.</summary>
        Results = 4,
        /// <summary>The text of exceptions.</summary>
        Exceptions = 8,
        /// <summary>All four.</summary>
        All = 15,
    }

    /// <summary>The settings of a Recorder. They are read when it opens.</summary>
    public sealed class RecorderOptions
    {
        /// <summary>The game's name in a backend.</summary>
        public string Service { get; set; } = "gametrace";

        /// <summary>The content to keep.</summary>
        public Capture Capture { get; set; }

        /// <summary>Up to 32 small facts, such as the player's id: short text, numbers or truth values.</summary>
        public IDictionary? Labels { get; set; }

        /// <summary>
        /// Gives the game's whole state, as dictionaries, lists, numbers and text. It is called only
        /// inside the Recorder's constructor, Checkpoint and Load, on their caller's thread.
        /// </summary>
        public Func<object?>? World { get; set; }

        /// <summary>Turns a value of the game's own type into dictionaries, lists, numbers or text, or gives null.</summary>
        public Func<object, object?>? Convert { get; set; }

        /// <summary>The size at which a file is full, and the record goes on in the next. Each launch checks the newest file, so keep it small.</summary>
        public long MaxFileBytes { get; set; } = 16 << 20;

        /// <summary>Is told of each problem once, on any thread. By default that goes to standard error, or to Unity's console.</summary>
        public Action<string>? OnWarning { get; set; }
    }
}
