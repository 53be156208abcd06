// What tests/clients/test_csharp.py plays. Each case prints the recorder's warnings.
using System;
using System.Collections;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Numerics;
using System.Threading.Tasks;
using OtelGameTrace;
using Map = System.Collections.Generic.Dictionary<string, object>;

static partial class Cases
{
    enum Mood { Calm, Irate }

    struct Point { public float X, Y; }

    sealed class Sack { public List<int> Items = new List<int>(); }

    sealed class Awkward : Exception
    {
        public override string Message => throw new InvalidOperationException();
        public override string ToString() => throw new InvalidOperationException();
    }

    sealed class Endless : IReadOnlyCollection<object>
    {
        public bool Throws;
        public int Count => throw new InvalidOperationException();
        IEnumerator IEnumerable.GetEnumerator() => GetEnumerator();

        public IEnumerator<object> GetEnumerator()
        {
            while (!Throws) yield return "again and again";
            throw new InvalidOperationException();
        }
    }

    static Recorder Open(string path, Func<object> world = null, Capture capture = Capture.None, long maxFileBytes = 1 << 28) =>
        new Recorder(path, new RecorderOptions
        {
            World = world, Capture = capture, MaxFileBytes = maxFileBytes, OnWarning = Console.WriteLine,
            Convert = value => value switch { Point p => new[] { p.X, p.Y }, Sack sack => sack.Items, Uri _ => throw new Awkward(), _ => null },
        });

    public static void Threads(string path)
    {
        var gold = new Dictionary<string, int>();
        using var recorder = Open(path, () => gold, maxFileBytes: 50_000);
        async Task Act(string actor)
        {
            using var run = recorder.Run("s", actor);
            await Task.WhenAll(Enumerable.Range(0, 5).Select(_ => Task.Run(async () =>
            {
                using var call = run.ModelCall("openai", "gpt-5");
                await Task.Yield();
                call.Usage(10, 1);
                call.Complete();
                using var tool = run.Tool("pay-" + actor);
                await Task.Yield();
                lock (gold) tool.Mutate(recorder.Patch().Add("/" + actor, gold[actor] = gold.GetValueOrDefault(actor) + 1));
                tool.Complete();
            })));
            lock (gold) recorder.Checkpoint();
            run.Complete();
        }
        Task.WaitAll(Enumerable.Range(0, 40).Select(n => Task.Run(() => Act($"npc{n}"))).ToArray());
    }

    public static void Exceptions(string path)
    {
        using var recorder = Open(path, capture: Capture.Exceptions);
        void Attempt(string actor, Func<Run, Task> work)
        {
            try
            {
                using var run = recorder.Run("s", actor);
                work(run).GetAwaiter().GetResult();
                run.Complete();
            }
            catch (TimeoutException) { Console.WriteLine($"caught {actor}"); }
        }
        Attempt("unseen", async run =>
        {
            using var call = run.ModelCall("openai", "gpt-5");
            using var tool = run.Tool("unseen");
            await Task.Yield();
            throw new TimeoutException("too slow");
        });
        Attempt("named", async run =>
        {
            using var tool = run.Tool("named");
            try
            {
                await Task.Yield();
                throw new TimeoutException("too slow");
            }
            catch (Exception error) when (tool.Fail(error) || run.Fail(error)) { }
        });
        Attempt("handled", run =>
        {
            using var tool = run.Tool("handled");
            try { throw new TimeoutException(); }
            catch (TimeoutException) { tool.Complete(); }
            run.Tool("awkward").Fail(new Awkward());
            var refused = run.Tool("refused");
            refused.Fail("RuleRejected");
            refused.Complete();
            return Task.CompletedTask;
        });
    }

    public static void Crash(string path)
    {
        using var run = Open(path).Run("s", "smith");
        using var tool = run.Tool("forge");
        throw new InvalidOperationException();
    }

    public static void Usage(string path)
    {
        using var recorder = Open(path);
        void Call(string actor, Action<ModelCall> end)
        {
            using var run = recorder.Run("s", actor);
            end(run.ModelCall("openai", "gpt-5"));
            run.Complete();
        }
        Call("silent", call => call.Complete());
        Call("half", call => { call.Usage(inputTokens: 5); call.Complete(); });
        Call("whole", call => { call.Retry(); call.Usage(100, 7, cacheReadTokens: 60, cacheWriteTokens: 10); call.Complete(); });
        Call("refused", call => call.Fail("RateLimit"));
        Call("cut", call => { call.FirstToken(); call.Fail(new IOException()); });
        Call("partial", call => call.Fail(new IOException(), "PRIVATE-results"));
        Call("pieces", call => { call.Usage(100, 1); call.FirstToken(); call.Usage(outputTokens: 10); call.Complete(); });
        Call("retried", call => { call.Usage(100, 10, 60, cost: 1); call.Retry(); call.Usage(100, 20, cost: 2); call.Complete(); });
        Call("cut and retried", call => { call.FirstToken(); call.Retry(); call.Usage(100, 20); call.Complete(); });
        Call("paid and silent", call => { call.Usage(100, 10); call.Retry(); call.Complete(); });
        Call("paid and refused", call => { call.Usage(100, 10); call.Retry(); call.Fail("RateLimit"); });
        Call("left", call => call.Dispose());
    }

    public static void Content(string path, string capture)
    {
        using var recorder = Open(path, capture: Enum.Parse<Capture>(capture));
        var run = recorder.Run("s", "smith", "PRIVATE\nid", input: "PRIVATE-inputs", labels: new Map { ["ok"] = true, ["long"] = "PRIVATE\nlabel" });
        run.ModelCall("openai", "PRIVATE\nname", "PRIVATE-inputs", new[] { "PRIVATE-inputs" }, "PRIVATE-inputs").Complete("PRIVATE-results");
        run.Tool("sell", arguments: "PRIVATE-arguments").Complete("PRIVATE-results");
        run.Tool("sell").Fail("Timeout", "PRIVATE-exceptions");
        run.Fail(new Exception("PRIVATE-exceptions"));
    }

    public static void Types(string path)
    {
        var state = new Map
        {
            ["floats"] = new[] { 0.1f, -2.5f, 16777216f, 1f / 3, float.NaN, float.NegativeInfinity },
            ["decimals"] = new[] { 19.99m, -3.00m, decimal.MaxValue, 1m / 3 },
            ["integers"] = new object[] { ulong.MaxValue, long.MinValue, (byte)7, -BigInteger.Pow(10, 30) },
            ["doubles"] = new[] { -1234.5, -1e-300 },
            ["texts"] = new object[] { Mood.Irate, 'I', "\ud83d", Guid.Empty, new DateTime(2026, 3, 1, 10, 0, 0, DateTimeKind.Utc) },
            ["keys"] = new Hashtable { [-1] = null, [Mood.Calm] = new HashSet<string> { "a" }, ["\udc09"] = new Queue<int>() },
            ["tag"] = new Map { ["$float"] = "NaN" },
            ["grid"] = new[,,] { { { 1, 2 }, { 3, 4 }, { 5, 6 } } },
            ["own"] = new Point { X = 1.5f, Y = 0.2f },
        };
        using var recorder = Open(path, () => state);
        Console.WriteLine(recorder.Checkpoint(-5, keepState: true));
    }

    static Map BadValues()
    {
        var (cycle, deep) = (new List<object>(), new List<object>());
        cycle.Add(cycle);
        for (var i = 0; i < 100_000; i++) deep = new List<object> { deep };
        return new Map
        {
            ["cycle"] = cycle, ["deep"] = deep, ["unknown"] = new Awkward(), ["hook"] = new Uri("file:///a"),
            ["throws"] = new Endless { Throws = true }, ["grid"] = new byte[9000, 9000], ["keys"] = new Hashtable { [1] = 1, ["1"] = 2 },
            ["lazy"] = Enumerable.Range(0, 1).Select(_ => { Environment.Exit(3); return 0; }),
        };
    }

    public static void BadContent(string path)
    {
        using var recorder = Open(path, capture: Capture.All);
        var run = recorder.Run("s", "smith");
        var web = Enumerable.Range(0, 30).Select(_ => new List<object>()).ToList();
        foreach (var each in web) each.AddRange(web);
        foreach (var value in new object[] { BadValues(), new Endless(), web, new string('é', 6 << 20) }) run.Tool("look", arguments: value).Complete();
        run.ModelCall(messages: new Endless { Throws = true }).Complete(requestedTools: new string[] { null });
        run.Tool(null).Fail((Exception)null);
        run.Event(null);
        run.Event("recording.sealed");
        run.Score("nan", double.NaN);
        recorder.Run(null, " ").Fail((string)null);
        run.Complete();
    }

    public static void BadState(string path)
    {
        object state = new Map();
        using var recorder = Open(path, () => state ?? throw new Awkward());
        foreach (var value in BadValues().Values.Append(null))
        {
            state = value;
            if (recorder.Checkpoint() != null) Environment.Exit(4);
            recorder.Mutate(value == null ? null : recorder.Patch().Add("/a", value));
        }
        recorder.Mutate(recorder.Patch().Add("/a", new string('a', 11 << 20)));
        recorder.Load();
    }

    public static void LargeWorld(string path)
    {
        // One of the two texts has an emoji across the end of a part.
        var text = string.Concat(Enumerable.Repeat("🐉", 1_500_000));
        var state = new Map { ["a"] = text, ["b"] = text, ["gold"] = 0 };
        using var recorder = Open(path, () => state, maxFileBytes: 100_000);
        for (var gold = 1; gold <= 3; gold++) recorder.Mutate(recorder.Patch().Replace("/gold", state["gold"] = gold));
        recorder.Checkpoint(keepState: true);
    }

    public static void Sale(string path)
    {
        var state = new Map { ["gold"] = 10, ["key"] = true };
        using var recorder = Open(path, () => state);
        recorder.Mutate(recorder.Patch().Replace("/gold", state["gold"] = 3), "sale", tick: 2);
        recorder.Checkpoint(2);
        state["gold"] = 10;
        recorder.Load(1, "second");
        state.Remove("key");
        recorder.Mutate(recorder.Patch().Remove("/key"), "sale", tick: 2);
        recorder.Checkpoint(2);
    }

    public static void ChangedLater(string path)
    {
        var (list, sack, state) = (new List<int>(), new Sack(), new Map());
        using var recorder = Open(path, () => state);
        var merge = recorder.Mutation("json.merge", new Map { ["list"] = state["list"] = list });
        var patch = recorder.Patch().Add("/sack", state["sack"] = sack).Replace("/list", list);
        list.Add(7);
        sack.Items.Add(8);
        recorder.Mutate(merge);
        recorder.Mutate(patch.Add("/list/-", 7).Add("/sack/-", 8));
        recorder.Checkpoint();
    }

    public static void Many(string path, string harm)
    {
        var recorder = new Recorder(path, new RecorderOptions { OnWarning = text => { Console.WriteLine(text); throw new Awkward(); } });
        for (var i = 0; i < 500; i++) recorder.Run("s", "smith").Complete();
        if (harm == "delete") File.Delete(path);
        recorder.Mutate(recorder.Patch());
        recorder.Dispose();
        recorder.Dispose();
        recorder.Run("s", "late").Complete();
        Console.WriteLine(recorder.Error == null ? recorder.Head : "stopped");
    }

    public static void Twice(string path)
    {
        using (Open(path)) Open(path).Dispose();
        Open(path).Dispose();
    }
}
