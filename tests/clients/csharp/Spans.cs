#if NET
// These spans have the sources, names and attributes that Microsoft.Extensions.AI's
// OpenTelemetryChatClient and Semantic Kernel's ModelDiagnostics give theirs.
using System;
using System.Diagnostics;
using System.Linq;
using System.Threading.Tasks;
using OtelGameTrace;
using Map = System.Collections.Generic.Dictionary<string, object>;

static partial class Cases
{
    static readonly ActivitySource Extensions = new ActivitySource("Experimental.Microsoft.Extensions.AI");
    static readonly ActivitySource Kernel = new ActivitySource("Microsoft.SemanticKernel.Diagnostics");

    static async Task Chat(string finishReason = "stop")
    {
        using var span = Extensions.StartActivity("chat gpt-5", ActivityKind.Client);
        span.AddTag("gen_ai.operation.name", "chat").AddTag("gen_ai.request.model", "gpt-5").AddTag("gen_ai.provider.name", "openai")
            .AddTag("gen_ai.input.messages", "[{\"role\":\"user\",\"parts\":[{\"type\":\"text\",\"content\":\"PRIVATE-inputs\"}]}]")
            .AddTag("user", "PRIVATE-never");
        await Task.Yield();
        span.AddTag("gen_ai.output.messages", "[{\"role\":\"assistant\",\"parts\":[{\"type\":\"text\",\"content\":\"PRIVATE-results\"}]}]")
            .AddTag("gen_ai.response.finish_reasons", $"[\"{finishReason}\"]")
            .AddTag("gen_ai.usage.input_tokens", 100).AddTag("gen_ai.usage.output_tokens", 20);
    }

    static async Task Sell(Action work)
    {
        using var span = Extensions.StartActivity("execute_tool sell");
        span.AddTag("gen_ai.operation.name", "execute_tool").AddTag("gen_ai.tool.name", "sell").AddTag("gen_ai.tool.call.id", "c1")
            .AddTag("gen_ai.tool.description", "PRIVATE-never").AddTag("gen_ai.tool.call.arguments", "{\"item\":\"PRIVATE-arguments\"}");
        await Task.Yield();
        if (work != null) work();
        else span.AddTag("error.type", "System.TimeoutException").SetStatus(ActivityStatusCode.Error, "PRIVATE-exceptions");
    }

    static void KernelChat(string finishReason)
    {
        static ActivityEvent Said(string name, string content) => new ActivityEvent(name, tags: new ActivityTagsCollection { ["gen_ai.event.content"] = content });
        using var span = Kernel.StartActivity("chat.completions gpt-4o", ActivityKind.Client);
        span.AddTag("gen_ai.operation.name", "chat.completions").AddTag("gen_ai.system", "openai").AddTag("gen_ai.request.model", "gpt-4o")
            .AddEvent(Said("gen_ai.user.message", "{\"role\": \"user\", \"content\": \"PRIVATE-inputs\"}"))
            .AddTag("gen_ai.usage.input_tokens", 7).AddTag("gen_ai.usage.output_tokens", 3).AddTag("gen_ai.response.finish_reason", $"[\"{finishReason}\"]")
            .AddEvent(Said("gen_ai.choice", "{\"index\": 0, \"message\": {\"role\": \"Assistant\", \"content\": \"PRIVATE-results\"}, \"tool_calls\": []}"));
    }

    public static void Spans(string path, string capture)
    {
        var gold = new Map();
        using var recorder = Open(path, () => gold, Enum.Parse<Capture>(capture));
        recorder.Listen();
        using var frame = new Activity("frame").Start();
        async Task Act(string actor)
        {
            using var run = recorder.Run("s", actor, tick: 9);
            using (Extensions.StartActivity("orchestrate_tools").AddTag("gen_ai.operation.name", "orchestrate_tools"))
            {
                await Chat("tool_calls");
                await Sell(() => { lock (gold) recorder.CurrentRun.Mutate(recorder.Patch().Add("/" + actor, gold[actor] = 1)); });
                await Sell(null);
            }
            KernelChat("Stop");
            Kernel.StartActivity("Tell the PRIVATE-inputs story").Dispose();
            run.Complete();
        }
        Task.WaitAll(new[] { "smith", "bard" }.Select(Act).ToArray());
        if (Activity.Current != frame || new ActivitySource("Other").HasListeners()) Environment.Exit(3);
        recorder.Dispose();
        if (Extensions.HasListeners()) Environment.Exit(4);
    }

    public static void SpansInBlocks(string path)
    {
        using var recorder = Open(path);
        recorder.Listen();
        using var run = recorder.Run("s", "smith");
        using (var call = run.ModelCall("openai", "gpt-5"))
        {
            Chat().Wait();
            call.Complete();
        }
        Sell(() => run.Tool("sell").Complete()).Wait();
        run.Complete();
    }

    public static void SpansWithoutTools(string path)
    {
        using var recorder = Open(path);
        recorder.Listen();
        using var run = recorder.Run("s", "smith");
        KernelChat("ToolCalls");
        run.Complete();
        Chat().Wait();
    }
}
#endif
