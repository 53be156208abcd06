#nullable enable
using System;
using System.Collections.Generic;
using System.Globalization;
using System.Numerics;
using System.Security.Cryptography;
using System.Text;

namespace OtelGameTrace
{
    /// <summary>A JSON object, in the order of its keys. The indexer leaves out a null.</summary>
    internal sealed class Fields : List<(string Key, object? Value)>
    {
        public object? this[string key]
        {
            set { if (value != null) Add((key, value)); }
        }
    }

    /// <summary>
    /// Writes plain values: null, bool, string, long, BigInteger, double, Fields and lists of those.
    /// </summary>
    internal static class Json
    {
        public static readonly CultureInfo Invariant = CultureInfo.InvariantCulture;

        public static string Text(object? value) => Write(new StringBuilder(), value).ToString();

        /// <summary>The SHA-256 of a value as canonical JSON.</summary>
        public static string WorldHash(object? value)
        {
            using var sha = SHA256.Create();
            var canonical = Write(new StringBuilder(), value, canonical: true).ToString();
            return Hex(sha.ComputeHash(Encoding.UTF8.GetBytes(canonical)));
        }

        public static string Hex(byte[] bytes)
        {
            var text = new StringBuilder(2 * bytes.Length);
            foreach (var each in bytes) text.Append("0123456789abcdef"[each >> 4]).Append("0123456789abcdef"[each & 15]);
            return text.ToString();
        }

        public static StringBuilder Write(StringBuilder to, object? value, bool canonical = false)
        {
            switch (value)
            {
                case null: return to.Append("null");
                case string text: return WriteText(to, text);
                case bool flag: return to.Append(flag ? "true" : "false");
                case double number: return WriteDouble(to, number, canonical);
                case Fields fields: return WriteObject(to, fields, canonical);
                case List<object?> items:
                    to.Append('[');
                    for (var i = 0; i < items.Count; i++) Write(i > 0 ? to.Append(',') : to, items[i], canonical);
                    return to.Append(']');
                default: return to.Append(((IFormattable)value).ToString("D", Invariant));
            }
        }

        static StringBuilder WriteObject(StringBuilder to, List<(string Key, object? Value)> fields, bool canonical)
        {
            if (canonical)
            {
                fields = fields.GetRange(0, fields.Count);
                fields.Sort((a, b) => CompareCodePoints(a.Key, b.Key));
            }
            to.Append('{');
            for (var i = 0; i < fields.Count; i++)
            {
                var (key, value) = fields[i];
                // An object that looks like the tag of NaN gets one more "$".
                if (fields.Count == 1 && key != "float" && key.TrimStart('$') == "float") key = "$" + key;
                Write(WriteText(i > 0 ? to.Append(',') : to, key).Append(':'), value, canonical);
            }
            return to.Append('}');
        }

        /// <summary>Ordinal order would put an emoji before U+E000.</summary>
        static int CompareCodePoints(string a, string b)
        {
            static int At(string text, int i) => char.IsSurrogatePair(text, i) ? char.ConvertToUtf32(text, i) : text[i];
            for (var i = 0; i < a.Length && i < b.Length; i++)
                if (At(a, i) != At(b, i)) return At(a, i) - At(b, i);
            return a.Length - b.Length;
        }

        static StringBuilder WriteText(StringBuilder to, string text)
        {
            to.Append('"');
            var copied = 0;
            for (var i = 0; i < text.Length; i++)
            {
                var c = text[i];
                if (c >= ' ' && c != '"' && c != '\\' && !char.IsSurrogate(c)) continue;
                if (char.IsSurrogatePair(text, i)) { i++; continue; }
                to.Append(text, copied, i - copied).Append('\\');
                copied = i + 1;
                var letter = "\"\\\b\t\n\f\r".IndexOf(c);
                if (letter >= 0) to.Append("\"\\btnfr"[letter]);
                else to.Append('u').Append(((int)c).ToString("x4", Invariant));
            }
            return to.Append(text, copied, text.Length - copied).Append('"');
        }

        static StringBuilder WriteDouble(StringBuilder to, double value, bool canonical)
        {
            if (double.IsNaN(value)) return to.Append("{\"$float\":\"NaN\"}");
            if (double.IsInfinity(value)) return to.Append(value > 0 ? "{\"$float\":\"Infinity\"}" : "{\"$float\":\"-Infinity\"}");
            if (value == 0) return to.Append(canonical ? "0" : BitConverter.DoubleToInt64Bits(value) < 0 ? "-0.0" : "0.0");
            if (value < 0) to.Append('-');
            var (digits, point) = Shortest(Math.Abs(value));
            if (!canonical && (point > 16 || point < -4))
                return to.Append(digits).Append('e').Append((point - digits.Length).ToString(Invariant));
            if (point <= 0) return to.Append("0.").Append('0', -point).Append(digits);
            if (point < digits.Length) return to.Append(digits, 0, point).Append('.').Append(digits, point, digits.Length - point);
            return to.Append(digits).Append('0', point - digits.Length).Append(canonical ? "" : ".0");
        }

        /// <summary>
        /// The fewest digits that read back as this positive double, and the place of the decimal
        /// point. Mono's own formatting gives too many digits, and now and then wrong ones.
        /// </summary>
        static (string Digits, int Point) Shortest(double value)
        {
            // Most of a game's numbers have few digits. Up to 15, both sides of this division are exact.
            var scale = 1.0;
            for (var places = 0; places <= 22 && value * scale < 1e15; places++, scale *= 10)
            {
                var whole = Math.Round(value * scale);
                if ((double)(whole / scale) != value) continue;
                var text = ((long)whole).ToString(Invariant);
                return (text, text.Length - places);
            }

            // This is Steele and White's method. The value is rest / unit, and any number that is
            // less than `below` under it or `above` over it reads back as the value.
            var bits = BitConverter.DoubleToInt64Bits(value);
            var (fraction, exponent) = (bits & ((1L << 52) - 1), (int)(bits >> 52));
            var shift = Math.Max(exponent, 1) - 1075;
            var step = BigInteger.One << Math.Max(shift, 0);
            var rest = step * (exponent == 0 ? fraction : fraction | 1L << 52) * 4;
            var unit = new BigInteger(4) << Math.Max(-shift, 0);
            BigInteger above = step * 2, below = fraction == 0 && exponent > 1 ? step : above;
            // A number that is halfway between two doubles reads back as the even one.
            bool Reaches(BigInteger a, BigInteger b) => (bits & 1) == 0 ? a >= b : a > b;

            var point = (int)Math.Floor(Math.Log10(value)) - 1;
            var power = BigInteger.Pow(10, Math.Abs(point));
            if (point >= 0) unit *= power;
            else (rest, above, below) = (rest * power, above * power, below * power);
            for (; Reaches(rest + above, unit); point++) unit *= 10;
            for (var digits = 0L; ;)
            {
                digits = digits * 10 + (long)BigInteger.DivRem(rest * 10, unit, out rest);
                (above, below) = (above * 10, below * 10);
                bool mayStay = Reaches(below, rest), mayRise = Reaches(rest + above, unit);
                if (!mayStay && !mayRise) continue;
                var half = (rest * 2).CompareTo(unit);
                if (mayRise && (!mayStay || half > 0 || half == 0 && digits % 2 == 1)) digits++;
                return (digits.ToString(Invariant), point);
            }
        }
    }
}
