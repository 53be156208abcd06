#if UNITY_EDITOR
// These are the three members of Unity that the client uses, as its scripting reference declares them.
using System;

namespace UnityEngine
{
    static class Application
    {
        public static event Action quitting;
        public static void Raise() => quitting();
    }

    static class Debug
    {
        public static void LogWarning(object message) => Console.WriteLine($"console: {message}");
    }
}

namespace UnityEditor
{
    static class AssemblyReloadEvents
    {
        public delegate void AssemblyReloadCallback();
        public static event AssemblyReloadCallback beforeAssemblyReload;
        public static void Raise() => beforeAssemblyReload();
    }
}

static partial class Cases
{
    public static void Editor(string path)
    {
        new OtelGameTrace.Recorder(path);
        UnityEngine.Application.Raise();
        new OtelGameTrace.Recorder(path).Run("s", "smith").Dispose();
        UnityEditor.AssemblyReloadEvents.Raise();
        new OtelGameTrace.Recorder(path);
    }
}
#endif
