#nullable enable
using System;
using System.Collections;
using System.Collections.Generic;
using System.Linq;
using System.Numerics;

namespace OtelGameTrace
{
    /// <summary>Copies one of the game's values into the plain values that Json writes. It never throws.</summary>
    internal sealed class Copier
    {
        readonly Func<object, object?>? convert;
        readonly bool isState;
        // These are the objects that are being copied, from the outermost inwards.
        readonly List<object> path = new List<object>();
        // This is about how many more characters the copy may take.
        long room;

        /// <summary>Why a part of the value is missing from the copy, if one is.</summary>
        public string? Problem { get; private set; }

        /// <summary>In content, a marker stands for each bad part. State is of no use unless it is whole.</summary>
        public Copier(Func<object, object?>? convert, bool isState)
        {
            (this.convert, this.isState) = (convert, isState);
            room = isState ? 256L << 20 : Journal.MaxLineBytes;
        }

        public object? Copy(object? value)
        {
            if (value == null) return null;
            var depth = path.Count;
            try
            {
                room -= 4 + (value is string text ? text.Length : 0);
                if (room < 0) return Lose(value, "is too large");
                if (Scalar(value) is { } scalar) return scalar;
                if (depth >= (isState ? 200 : 100)) return Lose(value, "is nested too deeply");
                foreach (var outer in path)
                    if (ReferenceEquals(outer, value)) return Lose(value, "holds itself");
                path.Add(value);
                return CopyParts(value);
            }
            catch (Exception error)
            {
                return Lose(value, $"threw {error.GetType().Name}");
            }
            finally
            {
                path.RemoveRange(depth, path.Count - depth);
            }
        }

        object? CopyParts(object value)
        {
            if (value is IDictionary dictionary)
            {
                var (fields, keys) = (new Fields(), new HashSet<string>());
                foreach (DictionaryEntry entry in dictionary)
                {
                    var plain = Scalar(entry.Key);
                    var key = plain is long || plain is BigInteger ? Json.Text(plain) : plain as string;
                    if (key == null || !keys.Add(key)) return Lose(value, "needs distinct keys that are text, integers or enums");
                    room -= key.Length;
                    fields.Add((key, Copy(entry.Value)));
                    if (room < 0) return Lose(value, "is too large");
                }
                return fields;
            }
            if (value is Array { Rank: > 1 } grid) return grid.Length > room / 4 ? Lose(value, "is too large") : Copy(Rows(grid, 0, grid.GetEnumerator()));
            // A lazy sequence is never run, since that could change the game.
            if (value is ICollection || value is IReadOnlyCollection<object>)
            {
                var items = new List<object?>();
                foreach (var item in (IEnumerable)value)
                {
                    items.Add(Copy(item));
                    if (room < 0) return Lose(value, "is too large");
                }
                return items;
            }
            return convert?.Invoke(value) is { } converted && !ReferenceEquals(converted, value)
                ? Copy(converted)
                : Lose(value, "is no dictionary, list, number or text; use ToList or RecorderOptions.Convert");
        }

        /// <summary>The next cells of a grid as nested lists, so that grid[1, 0] is at "/1/0".</summary>
        static List<object?> Rows(Array grid, int dimension, IEnumerator cells) => Enumerable.Range(0, grid.GetLength(dimension))
            .Select(_ => dimension + 1 < grid.Rank ? Rows(grid, dimension + 1, cells) : cells.MoveNext() ? cells.Current : null).ToList();

        /// <summary>The plain form of a value that has no parts, or else null.</summary>
        public static object? Scalar(object? value) => value switch
        {
            string or bool or long or double => value,
            int or short or sbyte or uint or ushort or byte => Convert.ToInt64(value, Json.Invariant),
            ulong number => new BigInteger(number),
            BigInteger number when number.GetByteCount() < 1780 => number, // Readers take 4,300 digits.
            float number => Widen(number),
            decimal number => number % 1 == 0 ? new BigInteger(number) : (object)(double)number,
            char or Enum or Guid => value.ToString(),
            DateTime or DateTimeOffset => ((IFormattable)value).ToString("o", Json.Invariant),
            _ => null,
        };

        /// <summary>0.1f becomes 0.1, where a cast would give 0.10000000149011612.</summary>
        static double Widen(float value)
        {
            for (var scale = 1.0; scale <= 1e22; scale *= 10)
            {
                var rounded = Math.Round((double)value * scale) / scale;
                if ((float)rounded == value) return rounded;
            }
            return value;
        }

        Fields Lose(object value, string why)
        {
            var type = value.GetType().Name;
            Problem ??= $"a value of type {type} {why}";
            room = isState ? -1 : room - 32;
            return new Fields { ["unrecordable"] = type };
        }
    }
}
