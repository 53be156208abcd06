#nullable enable
using System;
using System.Diagnostics;
using System.IO;
using System.Linq;
using System.Runtime.InteropServices;
using System.Security.Cryptography;
using System.Text;
using System.Text.RegularExpressions;
using System.Threading;

namespace OtelGameTrace
{
    /// <summary>Whose an entry is: its run, the game's time and its span.</summary>
    internal sealed class Origin
    {
        public string? Session, Actor, Input, Timeline, Trace, Span, Parent;
        public long? Tick;

        /// <summary>Ids come from the operating system, so the game's dice are left alone.</summary>
        public static string NewId(int digits) => Guid.NewGuid().ToString("N").Substring(32 - digits);

        /// <summary>A new span under this one, or the root of a new trace.</summary>
        public Origin Child()
        {
            var child = (Origin)MemberwiseClone();
            (child.Trace, child.Span, child.Parent) = (Trace ?? NewId(32), NewId(16), Span);
            return child;
        }
    }

    /// <summary>
    /// The files of one record: whole lines, in one chain. Each entry is one unbuffered write, so it
    /// survives the death of the process. Its methods throw, and the Recorder makes them take turns.
    /// </summary>
    internal sealed class Journal : IDisposable
    {
        public const int MaxLineBytes = 10 << 20;
        // A line ends with its hash in 75 bytes, and has that of the line before in the 78 before those.
        const int HashBytes = 75, LinkBytes = 78;
        static readonly Regex LineStart = new Regex("^\\{\"sequence\":([0-9]{1,18}),\"kind\":\"([^\"]*)");

        readonly SHA256 sha = SHA256.Create();
        readonly Stopwatch clock = Stopwatch.StartNew();
        readonly string folder, stem, extension;
        readonly long maxBytes;
        readonly Fields header = new Fields();
        FileStream file = null!;
        string? recordingId, lastKind;
        long sequence, size, room, checkAt;
        int number;
        bool isFresh;

        public string Head { get; private set; } = new string('0', 64);
        public bool Resumed { get; private set; }
        public bool LacksLock { get; private set; }
        /// <summary>Whether the current file has the world's state.</summary>
        public bool HasSnapshot { get; private set; }

        public Journal(string path, long maxBytes)
        {
            path = Path.GetFullPath(path); // The game may change its directory before a rotation.
            (folder, stem, extension) = (Path.GetDirectoryName(path)!, Path.GetFileNameWithoutExtension(path), Path.GetExtension(path));
            room = this.maxBytes = maxBytes;
        }

        /// <summary>Takes the newest file of the set, and goes on with its chain or begins one.</summary>
        public void Open(Fields settings)
        {
            Directory.CreateDirectory(folder);
            number = NewestNumber();
            // A writer that is rotating holds the file before the newest too.
            using var earlier = number > 1 && File.Exists(FileOf(number - 1)) ? OpenLocked(number - 1) : null;
            file = OpenLocked(number);
            var torn = ReadChain(file);
            var isEmpty = lastKind == null;
            if (isEmpty)
            {
                var start = Encoding.ASCII.GetString(torn, 0, Math.Min(torn.Length, 12)).TrimEnd('\0');
                if (!"{\"sequence\":".StartsWith(start, StringComparison.Ordinal)) throw new IOException("it is not a gametrace record");
                if (earlier != null) ReadChain(earlier);
                if (number > 1 && lastKind != "recording.rotated") throw new IOException("no earlier file leads to the newest of its set");
            }
            Resumed = lastKind != null;
            var recovery = new Fields { ["cleanClose"] = lastKind == "recording.sealed" && torn.Length == 0 };
            if (torn.Length > 0) SetAside(torn, recovery);
            if (file.Length > 0)
            {
                file.Seek(-1, SeekOrigin.End);
                if (file.ReadByte() != '\n') file.WriteByte((byte)'\n');
                file.Flush();
            }
            size = file.Seek(0, SeekOrigin.End);

            header.AddRange(new Fields { ["formatVersion"] = 1, ["recordingId"] = recordingId ?? Origin.NewId(32), ["algorithm"] = "sha256" });
            header.AddRange(settings);
            if (isEmpty) BeginFile();
            else if (lastKind == "recording.rotated") NextFile(); // The last writer stopped in mid-rotation.
            if (Resumed || torn.Length > 0) AppendHeader("recording.resumed", recovery);
        }

        /// <summary>Goes on in the next file, unless details of this many bytes fit in this one.</summary>
        public void MakeRoom(long bytes)
        {
            // The envelope and the closing entry need room too. A larger entry gets a file to itself.
            if (size + bytes + 1024 > room && !isFresh)
            {
                Append("recording.rotated", null, Json.Text(new Fields { ["nextFile"] = number + 1 }));
                file.Flush(true); // A power cut must not leave a later file with an earlier one cut short.
                NextFile();
            }
            isFresh = false;
        }

        /// <summary>A file has room for its snapshot and as much again, so that a large world is not all that we write.</summary>
        public void NoteSnapshot(long bytes) => (HasSnapshot, room) = (true, Math.Max(room, 2 * bytes));

        public void Append(string kind, Origin? origin, string? details, DateTime? time = null)
        {
            if (clock.ElapsedMilliseconds >= checkAt) CheckFile();
            var text = Json.Write(new StringBuilder(512), new Fields
            {
                ["sequence"] = sequence + 1, ["kind"] = kind,
                ["sessionId"] = origin?.Session, ["actorId"] = origin?.Actor, ["inputId"] = origin?.Input,
                ["timelineId"] = origin?.Timeline, ["tick"] = origin?.Tick, ["operationalTimestamp"] = Stamp(time ?? Now()),
                ["traceId"] = origin?.Trace, ["spanId"] = origin?.Span, ["parentSpanId"] = origin?.Parent,
            });
            text.Length--; // The object goes on.
            if (details != null) text.Append(",\"details\":").Append(details);
            var body = text.Append(",\"prevHash\":\"").Append(Head).Append('"').ToString();
            var line = new byte[Encoding.UTF8.GetByteCount(body) + HashBytes + 1];
            var length = Encoding.UTF8.GetBytes(body, 0, body.Length, line, 0);
            var hash = Json.Hex(sha.ComputeHash(line, 0, length));
            Encoding.UTF8.GetBytes(",\"hash\":\"" + hash + "\"}\n", 0, HashBytes + 1, line, length);
            file.Write(line, 0, line.Length);
            file.Flush();
            (Head, sequence, size) = (hash, sequence + 1, size + line.Length);
        }

        public void Seal()
        {
            CheckFile();
            Append("recording.sealed", null, null);
            file.Flush(true);
        }

        public void Dispose()
        {
            try { file?.Dispose(); }
            catch (Exception) { } // This repeats the failure of a write, which has been reported.
        }

        public static string Stamp(DateTime time) => time.ToString("o", Json.Invariant).Substring(0, 27) + "00Z";

#if NET
        static DateTime Now() => DateTime.UtcNow;
#else
        DateTime clockZero;

        /// <summary>Mono's wall clock may step by 16 ms, so it only sets the stopwatch right, as after a sleep.</summary>
        DateTime Now()
        {
            var (before, now, after) = (clock.Elapsed, DateTime.UtcNow, clock.Elapsed);
            var slack = TimeSpan.FromMilliseconds(100);
            if (now - clockZero < before - slack || now - clockZero > after + slack) clockZero = now - after;
            return clockZero + after;
        }
#endif

        void CheckFile()
        {
            checkAt = clock.ElapsedMilliseconds + 250;
            if (file.Length != size || !File.Exists(FileOf(number))) throw new IOException("the file was deleted, moved or changed while it was open");
        }

        string FileOf(int n) => Path.Combine(folder, n == 1 ? stem + extension : stem + "." + n.ToString("D4", Json.Invariant) + extension);

        int NewestNumber()
        {
            var later = new Regex($"^{Regex.Escape(stem)}\\.([0-9]{{4,9}}){Regex.Escape(extension)}$", RegexOptions.IgnoreCase | RegexOptions.CultureInvariant);
            var numbers = Directory.GetFiles(folder).Select(path => later.Match(Path.GetFileName(path)))
                .Where(match => match.Success).Select(match => int.Parse(match.Groups[1].Value, Json.Invariant));
            foreach (var n in numbers.Where(n => n > 1 && File.Exists(FileOf(n))).OrderByDescending(n => n))
            {
                // "save.2026.jsonl" may be a record of its own, and no part of "save.jsonl".
                using var candidate = OpenLocked(n);
                var start = new byte[40];
                if (!Encoding.ASCII.GetString(start, 0, candidate.Read(start, 0, 40)).Contains("\"sequence\":1,")) return n;
            }
            return 1;
        }

        void NextFile()
        {
            using var full = file; // The next file's lock is taken before this one's is given up.
            file = OpenLocked(++number);
            if (file.Length > 0) throw new IOException($"{FileOf(number)} already exists");
            (size, room, HasSnapshot) = (0, maxBytes, false);
            BeginFile();
        }

        void BeginFile()
        {
            AppendHeader("recording.opened", new Fields { ["file"] = number });
            isFresh = true;
        }

        void AppendHeader(string kind, Fields more)
        {
            more.InsertRange(0, header);
            Append(kind, null, Json.Text(more));
        }

        /// <summary>Checks each line of a file and takes over its chain. Returns the bytes of a torn last line.</summary>
        byte[] ReadChain(FileStream from)
        {
            var (line, chunk) = (new MemoryStream(), new byte[1 << 16]);
            var lineNumber = 1;
            for (int count; from.Position < from.Length && (count = from.Read(chunk, 0, chunk.Length)) > 0;)
            {
                var start = 0;
                for (int end; (end = Array.IndexOf(chunk, (byte)'\n', start, count - start)) >= 0; start = end + 1, lineNumber++)
                {
                    line.Write(chunk, start, end - start);
                    if (!Accept(line.GetBuffer(), (int)line.Length, lineNumber)) throw Broken(lineNumber);
                    line.SetLength(0);
                }
                line.Write(chunk, start, count - start);
                if (line.Length > 2 * MaxLineBytes) throw Broken(lineNumber);
            }
            return Accept(line.GetBuffer(), (int)line.Length, lineNumber) ? Array.Empty<byte>() : line.ToArray();
        }

        /// <summary>False for a line that is no whole entry. Throws for one that is whole and wrong.</summary>
        bool Accept(byte[] line, int end, int lineNumber)
        {
            var start = end >= 3 && line[0] == 0xEF && line[1] == 0xBB && line[2] == 0xBF ? 3 : 0;
            while (end > start && (line[end - 1] == '\r' || line[end - 1] == ' ' || line[end - 1] == '\t')) end--;
            if (end - start < HashBytes + LinkBytes) return end == start;
            var first = LineStart.Match(Encoding.ASCII.GetString(line, start, 80));
            var last = Encoding.ASCII.GetString(line, end - HashBytes - LinkBytes, HashBytes + LinkBytes);
            var (link, hash) = (last.Substring(13, 64), last.Substring(LinkBytes + 9, 64));
            if (!first.Success || last != $",\"prevHash\":\"{link}\",\"hash\":\"{hash}\"}}") return false;
            var (count, kind) = (long.Parse(first.Groups[1].Value, Json.Invariant), first.Groups[2].Value);
            if (lastKind == null)
            {
                var opened = Encoding.UTF8.GetString(line, start, end - start);
                var id = Regex.Match(opened, "\"recordingId\":\"([0-9a-f]{32})\"");
                if (kind != "recording.opened" || !id.Success) throw Broken(lineNumber);
                if (!Regex.IsMatch(opened, "\"formatVersion\":1[,}]")) throw new IOException("it has a later format");
                if (opened.Contains("\"algorithm\":\"hmac-sha256\"")) throw new IOException("its chain is keyed");
                if (opened.Contains("\"derivedFrom\":")) throw new IOException("it was derived from an incomplete dump");
                recordingId = id.Groups[1].Value;
            }
            else if (count != sequence + 1 || link != Head) throw Broken(lineNumber);
            if (hash != Json.Hex(sha.ComputeHash(line, start, end - start - HashBytes))) throw Broken(lineNumber);
            (sequence, lastKind, Head) = (count, kind, hash);
            return true;
        }

        IOException Broken(int lineNumber) => new IOException(lastKind == null
            ? "it is not a gametrace record"
            : $"line {lineNumber} of {Path.GetFileName(FileOf(number))} does not verify");

        void SetAside(byte[] torn, Fields recovery)
        {
            var path = Enumerable.Range(1, int.MaxValue).Select(n => $"{FileOf(number)}.torn-{n}").First(name => !File.Exists(name));
            using (var side = new FileStream(path, FileMode.CreateNew))
            {
                side.Write(torn, 0, torn.Length);
                side.Flush(true);
            }
            file.SetLength(file.Length - torn.Length);
            recovery["tornBytes"] = torn.Length;
            recovery["tornFile"] = Path.GetFileName(path);
        }

        /// <summary>A reader holds the lock for an instant to see whether the record is live, so we try ten times.</summary>
        FileStream OpenLocked(int n)
        {
            for (var attempt = 0; attempt < 10; attempt++, Thread.Sleep(5))
            {
                FileStream? opened = null;
                try
                {
                    opened = new FileStream(FileOf(n), FileMode.OpenOrCreate, FileAccess.ReadWrite, FileShare.ReadWrite | FileShare.Delete, 1);
                    if (TryLock(opened)) return opened;
                }
                catch (IOException error) when (IsHeld(error.HResult)) { } // .NET tries a shared flock as it opens a file.
                opened?.Dispose();
            }
            throw new IOException("another writer has it open");
        }

        bool TryLock(FileStream opened)
        {
            if (RuntimeInformation.IsOSPlatform(OSPlatform.Windows))
            {
                try { opened.Lock(1L << 40, 1); }
                catch (IOException) { return false; }
                return true;
            }
            try
            {
                const int exclusiveWithoutWaiting = 2 | 4;
                if (flock((int)(long)opened.SafeFileHandle.DangerousGetHandle(), exclusiveWithoutWaiting) == 0) return true;
                if (IsHeld(Marshal.GetLastWin32Error())) return false;
            }
            catch (TypeLoadException) { } // The platform has no C library, or none with flock.
            return LacksLock = true;
        }

        /// <summary>EWOULDBLOCK is 11 on Linux and 35 on macOS.</summary>
        static bool IsHeld(int errno) => errno == 11 || errno == 35;

        [DllImport("libc", SetLastError = true)]
        static extern int flock(int descriptor, int operation);
    }
}
