"""An engine's labels and scores."""

import otel_gametrace as gt
from otel_gametrace.bridge.v1 import events_pb2 as v1
from tests.support.bridge import Bridge, spans_request

RUN = {"sessionId": "s", "actorId": "smith", "inputId": "in-1"}


def test_labels_and_scores_come_in_json_in_protobuf_and_on_spans(tmp_path):
    labels = {"seed": 2**60 + 1, "hard": True, "story": {"of": "Ada"}}
    events = [
        RUN | {"runStarted": {"labels": labels}},
        RUN | {"score": {"name": "insult", "value": True}},
        RUN | {"score": {"name": "mood", "value": "Ada"}},
        RUN | {"runEnded": {}},
        {"sessionId": "s", "score": {"name": "won", "value": 0}},
        {"score": {"value": 1}},
    ]
    binary = v1.RecordRequest(batch_id="2")
    for value in (0.5, float("nan"), 1e300):
        binary.events.add(score={"name": "binary", "value": {"number_value": value}})
    on_span = {"gametrace.score.span": "3", "gametrace.label.seed": "x"}
    path = tmp_path / "b.jsonl"
    with Bridge(path, "--label", "prompt=new", "--label", "seed=1") as bridge:
        assert bridge.post("/v1/events", {"batchId": "1", "events": events}).status_code == 200
        assert bridge.post("/v1/events", binary.SerializeToString()).status_code == 200
        assert bridge.post("/v1/traces", spans_request([1], **on_span)).status_code == 200
        assert bridge.stop() == 0

    recording = gt.read(path)
    (run,) = recording.runs()
    assert run.labels == {"prompt": "new", "seed": 2**60 + 1, "hard": True}
    assert [(it.name, it.value) for it in run.scores] == [("insult", 1), ("mood", None)]
    assert [(it.name, it.value) for it in recording.scores[2:]] == [
        *(("won", 0), (None, 1)),
        *(("binary", 0.5), ("binary", None), ("binary", None), ("span", 3)),
    ]
    assert recording.scores[-1].labels == {"prompt": "new", "seed": "x"}
    assert b"Ada" not in path.read_bytes()
