"""Stands for your game in the README: its own objects, and its own client for a model."""

import httpx  # pip install httpx

game = {"player": {"gold": 10, "bag": []}, "smith": {"gold": 0}}


def server(request):
    """Stands in for OpenAI, so that no key is needed."""
    reply = {"role": "assistant", "content": "For the king's inspector? Take this sword"}
    usage = {"prompt_tokens": 120, "completion_tokens": 30}
    return httpx.Response(200, json={"choices": [{"message": reply}], "usage": usage})


client = httpx.Client(base_url="http://localhost:8080/v1", transport=httpx.MockTransport(server))


def ask_model(words):
    """The item that the smith hands over, which is the last word of the reply."""
    request = {"model": "gpt-5", "messages": [{"role": "user", "content": words}]}
    reply = client.post("/chat/completions", json=request).json()
    return reply["choices"][0]["message"]["content"].split()[-1]
