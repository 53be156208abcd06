// The commands of tests/clients/play.py. Any other command is a method of Cases.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Globalization;
using System.IO;
using System.Linq;
using System.Threading;
using OtelGameTrace;
using Map = System.Collections.Generic.Dictionary<string, object>;

static class Play
{
    static readonly string[] Actors = { "smith", "bard", "guard" };

    static void Main(string[] args)
    {
        if (Environment.GetEnvironmentVariable("GAME_CULTURE") is { } culture) CultureInfo.CurrentCulture = new CultureInfo(culture);
        switch (args[0])
        {
            case "game": Game(args[1], args.Length > 2 ? long.Parse(args[2]) : 1L << 28); break;
            case "mishaps": Mishaps(args[1], args[2]); break;
            case "values": Values(args[1], args[2]); break;
            case "wait": Wait(args[1]); break;
            case "calls": Calls(args[1], int.Parse(args[2])); break;
            default: typeof(Cases).GetMethod(args[0]).Invoke(null, args.Skip(1).ToArray<object>()); break;
        }
    }

    static void Game(string path, long maxFileBytes)
    {
        var player = new Map { ["id"] = 76561198000000001, ["name"] = "Zoë \"🐉\"\n", ["gold"] = 100, ["bag"] = new List<string>() };
        var state = new Map { ["player"] = player };
        foreach (var actor in Actors) state[actor] = new Map { ["gold"] = 0, ["mood"] = 0.0 };
        state["weather"] = "clear";
        using var recorder = new Recorder(path, new RecorderOptions
        {
            World = () => state, Service = "scripted-game", Capture = Capture.All,
            Labels = new Map { ["player"] = "p-42", ["seed"] = 7 }, MaxFileBytes = maxFileBytes,
        });
        for (var number = 0; number < 12; number++)
        {
            Turn(recorder, state, number);
            if (number % 4 == 3) recorder.Checkpoint(100 + number);
        }
        state["weather"] = "rain";
        recorder.Mutate(recorder.Mutation("json.merge", new Map { ["weather"] = "rain" }), actor: "sky", tick: 112);
        recorder.Score("gold_left", (int)player["gold"], session: "save-1", tick: 112);
        recorder.Checkpoint(112, keepState: true);
    }

    static void Turn(Recorder recorder, Map state, int number)
    {
        var actor = Actors[number % 3];
        using var run = recorder.Run("save-1", actor, $"in-{number}", 100 + number, labels: new Map { ["prompt"] = "v2" });
        using (var call = run.ModelCall("openai", "gpt-5", new[] { new Map { ["role"] = "user", ["content"] = $"Offer {number}?" } }))
        {
            if (number == 5)
            {
                call.Fail("Timeout");
                run.Fail("Timeout");
                return;
            }
            call.FirstToken();
            call.Usage(inputTokens: 100 + number, cacheReadTokens: 64, outputTokens: 20, cost: 0.125);
            call.Complete($"Deal {number}.", requestedTools: new[] { "sell" });
        }
        using (var tool = run.Tool("sell", $"call-{number}", new Map { ["price"] = number }))
        {
            if (number == 7) tool.Fail("RuleRejected");
            else
            {
                var (player, seller) = ((Map)state["player"], (Map)state[actor]);
                ((List<string>)player["bag"]).Add($"item-{number}");
                var patch = recorder.Patch()
                    .Replace("/player/gold", player["gold"] = (int)player["gold"] - number)
                    .Replace($"/{actor}/gold", seller["gold"] = (int)seller["gold"] + number)
                    .Replace($"/{actor}/mood", seller["mood"] = number / 7.0)
                    .Add("/player/bag/-", $"item-{number}");
                tool.Mutate(patch, $"sale-{number}");
                tool.Complete("sold");
            }
        }
        run.Event("quest.offered", new Map { ["quest"] = number });
        run.Score("polite", number % 2);
        run.Complete();
    }

    static void Mishaps(string path, string capture)
    {
        var bag = new List<int>();
        using var recorder = new Recorder(path, new RecorderOptions { World = () => bag, Capture = capture == "all" ? Capture.All : Capture.None, MaxFileBytes = 6000 });
        var run = recorder.Run("s", "cut");
        var call = run.ModelCall("openai", "gpt-5");
        call.FirstToken();
        call.Fail("Cut", result: "");
        run.Complete();
        run = recorder.Run("s", "partial");
        run.ModelCall("openai", "gpt-5").Fail("PRIVATE words", result: "PRIVATE half");
        run.Tool("sell").Fail("PRIVATE。", "why");
        run.Event("seen", new Map { ["quest"] = 1, ["arguments"] = "PRIVATE", ["result"] = "PRIVATE", ["error"] = "PRIVATE" });
        run.Fail("PRIVATE words");
        for (var first = 0; first < 60; first += 3)
        {
            bag.AddRange(Enumerable.Range(first, 3));
            foreach (var item in Enumerable.Range(first, 3)) recorder.Mutate(recorder.Patch().Add("/-", item));
            if (first % 12 == 9) recorder.Checkpoint();
        }
    }

    static void Values(string source, string target)
    {
        using var output = new StreamWriter(target);
        foreach (var line in File.ReadLines(source))
        {
            var value = new Copier(null, isState: true).Copy(FromTokens(new Queue<string>(line.Split(' '))));
            output.Write($"{Json.Text(value)}\t{Json.WorldHash(value)}\n");
        }
    }

    static object FromTokens(Queue<string> tokens)
    {
        static string Character(int point) => point > 0xFFFF ? char.ConvertFromUtf32(point) : ((char)point).ToString();
        var token = tokens.Dequeue();
        var rest = token.Substring(1);
        return token[0] switch
        {
            'i' => long.Parse(rest, CultureInfo.InvariantCulture),
            'd' => BitConverter.Int64BitsToDouble(Convert.ToInt64(rest, 16)),
            's' => string.Concat(rest.Split(',', StringSplitOptions.RemoveEmptyEntries).Select(point => Character(Convert.ToInt32(point, 16)))),
            'l' => Enumerable.Range(0, int.Parse(rest)).Select(_ => FromTokens(tokens)).ToList(),
            'o' => Enumerable.Range(0, int.Parse(rest)).ToDictionary(_ => (string)FromTokens(tokens), _ => FromTokens(tokens)),
            'n' => null,
            _ => (object)(token == "t"),
        };
    }

    static void Wait(string path)
    {
        var recorder = new Recorder(path);
        if (recorder.Error != null) return;
        recorder.Run("s", "bard").Complete();
        var run = recorder.Run("s", "smith");
        var tool = run.Tool("forge");
        Console.WriteLine("ready");
        while (!File.Exists(path + ".go")) Thread.Sleep(20);
        tool.Complete();
        run.Complete();
    }

    static void Calls(string path, int count)
    {
        using var recorder = new Recorder(path, new RecorderOptions { MaxFileBytes = 1L << 28 }); // This is Python's size.
        using var run = recorder.Run("s", "smith");
        var clock = new Stopwatch();
        for (var round = 0; round < 2; round++) // The first round is the warm-up.
        {
            clock.Restart();
            for (var i = 0; i < count; i++)
            {
                using var tool = run.Tool("forge");
                tool.Complete();
            }
        }
        Console.WriteLine((clock.Elapsed.TotalMilliseconds * 1000 / count).ToString(CultureInfo.InvariantCulture));
        run.Complete();
    }
}
