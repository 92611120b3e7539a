"""The text routes, by hand and through each API's own client."""

import base64
import gzip
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from tests import support
from tests.support import Serve, Server
from tests.support.encoders import MOST_TOKENS, WIDTH, WORDS, ids_of
from tests.support.server import RequestError
from tests.support.serving import HOLD, metric, until_waiting
from tests.support.text_models import EMBEDDER_LIMIT, TAGS, TextModels, save_embedder, unit

TEXTS = ["a b c", "d", "e f g h i j k"]
LONG = " ".join("abcdefghijklmnop" * 12)
FITTING = EMBEDDER_LIMIT - 2
RANKING = {"query": "a", "texts": ["b"], "documents": ["b"]}
BODIES = {
    "/v1/embeddings": {"input": "a"},
    "/v1/rerank": RANKING,
    "/v2/rerank": RANKING,
    "/rerank": RANKING,
    **{path: {"inputs": "a", "model": "embeds"} for path in ("/embed", "/embed_all", "/tokenize")},
    "/predict": {"inputs": "a", "model": "labels"},
}


@pytest.fixture(scope="module")
def models(tmp_path_factory: pytest.TempPathFactory) -> TextModels:
    return TextModels(np.random.default_rng(0), tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def server(models: TextModels) -> Iterator[Server]:
    with support.serve(models.folder) as running:
        yield running


@pytest.fixture(autouse=True)
def _clients_call_only_the_server(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGCHAIN_TRACING_V2", "false")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def ask(server: Server, path: str, **body: Any) -> Any:
    reply = server.post(path, body)
    assert reply.status == 200, reply.body
    return reply.json()


def assert_close(values: Any, expected: Any) -> None:
    assert_allclose(values, expected, rtol=1e-4, atol=1e-4)


def message_of(path: str, reply: Any) -> str:
    """Insists on the shape that the path's API gives its errors."""
    body = reply.json()
    if path == "/v1/embeddings":
        assert body["error"].keys() == {"message", "type", "param", "code"}
        return str(body["error"]["message"])
    is_cohere = path in ("/v1/rerank", "/v2/rerank")
    assert body.keys() == ({"message"} if is_cohere else {"error", "error_type"})
    return str(body["message" if is_cohere else "error"])


def texts_input(name: str, texts: list[str]) -> dict[str, Any]:
    return {"name": name, "datatype": "BYTES", "shape": [len(texts)], "data": texts}


# ---- The clients ----


def test_openai_client(server: Server, models: TextModels) -> None:
    import openai

    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
    expected = [models.embedding(text) for text in TEXTS]
    for given in (TEXTS, [ids_of(text) for text in TEXTS]):
        reply = client.embeddings.create(model="any", input=given)
        assert_close([item.embedding for item in reply.data], expected)
        assert [item.index for item in reply.data] == [0, 1, 2]
        assert (reply.model, reply.usage.prompt_tokens, reply.usage.total_tokens) == (
            "embeds",
            17,
            17,
        )
    for given in (TEXTS[0], ids_of(TEXTS[0])):
        (item,) = client.embeddings.create(model="m", input=given, dimensions=5).data
        assert_close(item.embedding, unit(expected[0][:5]))
    assert [model.id for model in client.models.list()] == ["embeds", "labels", "ranks", "tags"]
    with pytest.raises(openai.BadRequestError, match=f"from 1 to {WIDTH}"):
        client.embeddings.create(model="m", input="a", dimensions=WIDTH + 1)


def test_langchain(server: Server, models: TextModels) -> None:
    from langchain_openai import OpenAIEmbeddings

    embeddings = OpenAIEmbeddings(
        base_url=f"{server.url}/v1", api_key="none", check_embedding_ctx_length=False
    )
    assert_close(embeddings.embed_documents(TEXTS), [models.embedding(text) for text in TEXTS])
    assert_close(embeddings.embed_query("a"), models.embedding("a"))
    for foreign in ([9906, 1917], [9, 10]):
        reply = server.post("/v1/embeddings", {"input": [foreign]})
        assert reply.status == 400 and b"check_embedding_ctx_length=False" in reply.body


def test_cohere_client(server: Server, models: TextModels) -> None:
    import cohere

    scores = expit([models.relevance("a b", text) for text in TEXTS])
    order = np.argsort(-scores).tolist()
    first = cohere.Client("none", base_url=server.url)
    documents = [{"title": "t", "text": text} for text in TEXTS]
    results = first.rerank(query="a b", documents=documents, return_documents=True).results
    assert [(r.index, r.document.text) for r in results] == [(i, TEXTS[i]) for i in order]
    second = cohere.ClientV2("none", base_url=server.url)
    results = second.rerank(model="any", query="a b", documents=TEXTS, top_n=2).results
    assert_close([r.relevance_score for r in results], scores[order[:2]])
    reply = second.rerank(model="any", query="a b", documents=TEXTS[2:], max_tokens_per_doc=2)
    assert_close(reply.results[0].relevance_score, expit(models.relevance("a b", "e f")))
    assert reply.meta.warnings == ["1 of 1 documents were truncated"]
    with pytest.raises(cohere.BadRequestError, match="no text"):
        second.rerank(model="any", query="a", documents=[])


def test_inference_client(server: Server, serve: Serve, models: TextModels) -> None:
    from huggingface_hub import InferenceClient

    def client(name: str) -> Any:
        return InferenceClient(f"{server.url}/?model={name}", token="none")

    alone = InferenceClient(serve(models.folder / "embeds").url, token="none")
    assert_close(alone.feature_extraction("a b", truncate=True), [models.embedding("a b")])
    prompted = client("embeds").feature_extraction("a", prompt_name="query")
    assert_close(prompted, [models.embedding("p : a")])
    cosines = [models.embedding("a") @ models.embedding(text) for text in TEXTS]
    assert_close(client("embeds").sentence_similarity("a", TEXTS), cosines)
    scores = softmax(models.logits("a b"))
    best = client("labels").text_classification("a b", top_k=2)
    assert [item.label for item in best] == [f"label {i}" for i in np.argsort(-scores)[:2]]
    assert_close([item.score for item in best], np.sort(scores)[:0:-1])
    found = client("tags").token_classification(LONG[:31])
    assert found and all(LONG[item.start : item.end] == item.word for item in found)


# ---- Each route ----


def test_embeddings_as_floats_and_base64(server: Server, models: TextModels) -> None:
    (item,) = ask(server, "/v1/embeddings", input="a b")["data"]
    assert_close(item["embedding"], models.embedding("a b"))
    for dimensions in (1, 2, 3):  # Each length of padding.
        options = {"encoding_format": "base64", "dimensions": dimensions}
        (packed,) = ask(server, "/v1/embeddings", input="a b", **options)["data"]
        values = np.frombuffer(base64.b64decode(packed["embedding"], validate=True), "<f4")
        assert_close(values, unit(models.embedding("a b")[:dimensions]))


def test_embed_and_embed_all(server: Server, models: TextModels) -> None:
    tokens = models.embedder(ids_of("a b"))
    assert_close(ask(server, "/embed", inputs="a b"), [unit(tokens.mean(0))])
    assert_close(ask(server, "/embed", inputs=["a b"], normalize=False), [tokens.mean(0)])
    assert_close(ask(server, "/embed", inputs=[9, 10]), [unit(models.embedder([9, 10]).mean(0))])
    assert_close(ask(server, "/embed_all", inputs=["a b", "a b"]), [tokens, tokens])
    assert_close(ask(server, "/embed", inputs=""), [models.embedding("")])


def test_rerank(server: Server, models: TextModels) -> None:
    logits = np.array([models.relevance("a", text) for text in TEXTS])
    order = np.argsort(-logits)
    ranks = ask(server, "/rerank", query="a", texts=TEXTS, raw_scores=True, return_text=True)
    assert [(r["index"], r["text"]) for r in ranks] == [(i, TEXTS[i]) for i in order]
    assert_close([r["score"] for r in ranks], logits[order])
    ranks = ask(server, "/rerank", query="a", texts=TEXTS)
    assert_close([r["score"] for r in ranks], expit(logits[order]))
    assert len(ask(server, "/rerank", query="a", documents=TEXTS)["results"]) == 3


def test_predict_tells_a_pair_from_a_batch(server: Server, models: TextModels) -> None:
    def logits(row: list[Any]) -> list[float]:
        assert [item["score"] for item in row] == sorted((i["score"] for i in row), reverse=True)
        return [item["score"] for item in sorted(row, key=lambda item: item["label"])]

    options = {"model": "labels", "raw_scores": True}
    one, pair = models.logits("a"), models.logits("a", "b")
    assert_close(logits(ask(server, "/predict", inputs="a", model="labels")), softmax(one))
    assert_close(logits(ask(server, "/predict", inputs=["a", "b"], **options)), pair)
    rows = ask(server, "/predict", inputs=[["a"], ["a", "b"]], **options)
    assert_close([logits(row) for row in rows], [one, pair])
    assert server.post("/predict", {"inputs": TEXTS, **options}).status == 422


def test_entities_are_counted_in_characters(server: Server, models: TextModels) -> None:
    words = ["東", *"abcdefghijklmnop"]
    scores = softmax(models.tagger(ids_of(" ".join(["[UNK]", *words[1:]])))[1:-1], axis=1)
    expected = [
        (TAGS[row.argmax()][2:], word, 2 * i, 2 * i + 1, pytest.approx(row.max(), abs=1e-4))
        for i, (word, row) in enumerate(zip(words, scores, strict=True))
        if row.argmax()
    ]
    found = ask(server, "/predict", model="tags", inputs=" ".join(words))
    keys = ["entity_group", "word", "start", "end", "score"]
    assert expected and [tuple(entity[key] for key in keys) for entity in found] == expected
    (output,) = ask(
        server, "/v2/models/tags/infer", inputs=[texts_input("text", [" ".join(words)])]
    )["outputs"]
    assert json.loads(output["data"][0]) == found


def test_tokenize_counts_bytes_and_cuts_nothing(server: Server) -> None:
    (tokens,) = ask(server, "/tokenize", model="embeds", inputs="東 As")
    assert [tuple(token.values()) for token in tokens] == [
        (2, "[CLS]", True, None, None),
        (1, "東", False, 0, 3),
        (WORDS.index("a"), "A", False, 4, 5),
        (WORDS.index("##s"), "s", False, 5, 6),
        (3, "[SEP]", True, None, None),
    ]
    tokens = ask(server, "/tokenize", model="embeds", inputs=[LONG, ""], add_special_tokens=False)
    assert list(map(len, tokens)) == [len(LONG.split()), 0]


def test_info(server: Server) -> None:
    info = server.get("/info?model=embeds").checked().json()
    assert info["model_type"] == {"embedding": {"pooling": "mean"}}
    assert (info["model_id"], info["max_input_length"]) == ("embeds", EMBEDDER_LIMIT)
    reranker = server.get("/info?model=ranks").json()["model_type"]["reranker"]
    assert reranker == {"id2label": {"0": "relevant"}, "label2id": {"relevant": 0}}


def test_text_over_v2(server: Server, models: TextModels) -> None:
    assert [port["name"] for port in server.metadata("embeds")["inputs"]] == ["text"]
    assert [port["name"] for port in server.metadata("ranks")["inputs"]] == ["text", "text_pair"]
    texts = np.array([text.encode() for text in TEXTS], object)
    for shaped in (texts, texts[:, None]):
        assert_close(server.infer("embeds", [shaped])[0], [models.embedding(t) for t in TEXTS])
    assert_close(
        server.infer("embeds", [texts], prompt_name="query")[0][1], models.embedding("p : d")
    )
    scores, logits = server.infer("labels", {"text_pair": texts[::-1], "text": texts})
    assert_close(logits, list(map(models.logits, TEXTS, TEXTS[::-1])))
    assert_close(scores, softmax(logits, axis=1))
    with pytest.raises(RequestError, match="expected as many"):
        server.infer("ranks", [texts, texts[:2]])
    predictions = ask(server, "/v1/models/embeds:predict", instances=TEXTS)["predictions"]
    assert_close(predictions, [models.embedding(text) for text in TEXTS])


def test_text_in_a_stream(server: Server, models: TextModels) -> None:
    body = {"inputs": [texts_input("text", ["a", LONG, "b"])], "parameters": {"truncate": False}}
    lines = server.post("/v2/models/embeds/infer_stream", body).checked().body.splitlines()
    events = {event.get("row"): event for event in map(json.loads, lines)}
    assert_close(events[2]["outputs"][0]["data"], models.embedding("b"))
    assert (events[0]["parameters"]["tokens"], events[1]["status"]) == (3, 413)
    assert events[None]["summary"]["succeeded"] == 2


def test_tokens_as_tensors(server: Server, models: TextModels) -> None:
    def send(ids: list[int]) -> Any:
        row = np.array([ids])
        tensors = {"input_ids": row, "attention_mask": row * 0 + 1, "token_type_ids": row * 0}
        return server.infer("embeds", tensors)[0][0]

    assert_close(send([9] * MOST_TOKENS), models.embedder([9] * MOST_TOKENS))
    with pytest.raises(RequestError, match=f"413.*limit of {MOST_TOKENS} tokens"):
        send([9] * (MOST_TOKENS + 1))


# ---- What all routes share ----


def test_long_texts_are_cut_and_counted(server: Server, models: TextModels) -> None:
    words = LONG.split()
    reply = server.post("/v1/embeddings", {"input": [LONG, "a", " ".join(words[:FITTING])]})
    assert (reply.headers["X-Truncated-Texts"], reply.json()["truncated"]) == ("1", 1)
    assert reply.headers["X-Compute-Tokens"] == str(2 * EMBEDDER_LIMIT + 3)
    assert_close(reply.json()["data"][0]["embedding"], models.embedding(" ".join(words[:FITTING])))
    left = ask(server, "/embed", inputs=LONG, truncation_direction="Left")
    assert_close(left, [models.embedding(" ".join(words[-FITTING:]))])
    for path, key, status in [("/v1/embeddings", "input", 400), ("/embed", "inputs", 422)]:
        for long in (LONG, ids_of(LONG)):
            reply = server.post(path, {key: ["a", long], "truncate": False})
            assert reply.status == status
            assert message_of(path, reply).startswith("text 1:")
            assert f"limit of {EMBEDDER_LIMIT} tokens" in message_of(path, reply)


@pytest.mark.parametrize(
    "body",
    [
        rb'{"inputs": "a \u0000b c"}',
        rb'{"inputs": "a \ud83d b \udc00c"}',
        b'\xef\xbb\xbf {\r\n"inputs" : [ "\\u0041 b\\tc" ] , "dimensions": null }\r\n',
    ],
)
def test_bodies_as_they_come(server: Server, models: TextModels, body: bytes) -> None:
    reply = server.post("/embed", body, {"Content-Type": "application/x-www-form-urlencoded"})
    assert_close(reply.checked().json(), [models.embedding("a b c")])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "expected a JSON object"),
        (b"{}", 'no "input"'),
        (b'{"input": []}', "no text"),
        (b'{"input": [[]]}', "empty"),
        (b'{"input": ["a",]}', "expected a value"),
        (b'{"input": ["a" "b"]}', "expected a comma"),
        (b'{"input": ["a", 1]}', "expected a string"),
        (b'{"input": [2, 1.5]}', "whole number"),
        (b'{"input": [[[2]]]}', "flat list"),
        (b'{"input": "\xff"}', "UTF-8"),
        (b'{"input": "a", "prompt_name": "q"}', "it has 'query'"),
        (b'{"input": "a", "truncate": "no"}', "true or false"),
        (b'{"input": "a", "encoding_format": "int8"}', "float or base64"),
    ],
)
def test_a_wrong_body_is_told_why(server: Server, body: bytes, cause: str) -> None:
    reply = server.post("/v1/embeddings", body)
    assert reply.status == 400 and cause in message_of("/v1/embeddings", reply)


def test_errors_from_before_the_task_have_each_shape(serve: Serve, models: TextModels) -> None:
    server = serve(models.folder, "--api-keys", "k", "--max-body", "4K", "--max-rows", 2)
    demo, key = serve(), {"Authorization": "Bearer k"}
    for path, body in BODIES.items():
        assert server.post(path, body, key).headers["Server-Timing"].startswith("decode;dur=")
        refusals = [server.post(path, body), demo.post(path, body), server.get(path, key)]
        refusals.append(server.post(path, b" " * 5000, key))
        assert [reply.status for reply in refusals] == [401, 404, 405, 413]
        assert all(message_of(path, reply) for reply in refusals)
    assert b"--max-rows" in server.post("/embed", {"inputs": TEXTS}, key).body
    assert b"--max-body" in server.post("/tokenize?model=tags", {"inputs": LONG}, key).body
    assert b"--max-body" in server.post("/embed_all", {"inputs": [LONG] * 2}, key).body


def test_model_chooses_among_several(serve: Serve, models: TextModels, tmp_path: Any) -> None:
    other = save_embedder(np.random.default_rng(1), tmp_path / "other")
    server = serve(models.folder, tmp_path / "other", "--model-control")
    expected = {"embeds": models.embedding("a"), "owner/other": unit(other(ids_of("a")).mean(0))}
    for name, embedding in expected.items():
        small = json.dumps({"inputs": "a", "model": name}).encode()
        large = small.replace(b'"a"', b'"a' + b" " * 20000 + b'"')
        for body, headers in [
            (small, {}),
            (large, {}),
            (gzip.compress(small), {"Content-Encoding": "gzip"}),
        ]:
            assert_close(server.post("/embed", body, headers).checked().json(), [embedding])
    for name, status in [(None, 400), ("absent", 404), ("ranks", 404)]:
        reply = server.post("/v1/embeddings", {"input": " " * 20000, "model": name})
        assert reply.status == status and "'embeds', 'other'" in reply.json()["error"]["message"]
    assert ask(server, "/predict", model="ranks", inputs=["a", "b"])[0]["label"] == "relevant"
    server.post("/v2/repository/models/other/unload").checked()
    assert_close(ask(server, "/embed", model="any", inputs="a"), [expected["embeds"]])
    assert server.post("/embed", {"model": "other", "inputs": "a"}).status == 404


# ---- Batches ----


@pytest.mark.concurrency
def test_waiting_requests_share_a_run_and_a_full_queue_refuses(
    serve: Serve, models: TextModels
) -> None:
    flags = ("--max-batch-tokens", 10, "--max-queue", 3, "--access-log", *HOLD)
    server = serve(models.folder / "embeds", *flags)
    with ThreadPoolExecutor() as clients:
        waiting = [clients.submit(ask, server, "/embed", inputs=text) for text in ("a", "b")]
        until_waiting(server, 2)
        assert_close(ask(server, "/embed", inputs="c d"), [models.embedding("c d")])
    assert_close([w.result()[0] for w in waiting], [models.embedding(text) for text in "ab"])
    assert metric(server, "nv_inference_exec_count") == 1
    assert (metric(server, "nv_inference_count"), metric(server, "tensord_tokens_total")) == (3, 10)
    assert 'path="/embed" status=200' in server.log and "batch_size=3" in server.log

    with ThreadPoolExecutor() as clients:
        late = {"inputs": "", "model": "m"}
        waiting = [clients.submit(server.post, "/embed?timeout=1000000", late) for _ in range(3)]
        until_waiting(server, 3)
        refused = server.post("/embed", late)
        unread = server.post("/embed", b"?" * 20000)
    assert unread.status == 429
    assert (refused.status, refused.json()["error_type"]) == (429, "Overloaded")
    assert "Exceeds" in refused.json()["error"] and refused.headers["Retry-After"] == "1"


@pytest.mark.concurrency
def test_a_large_request_runs_in_slices_among_others(
    serve: Serve, models: TextModels, rng: np.random.Generator
) -> None:
    server = serve(models.folder / "embeds", "--max-batch-tokens", 64)
    kinds = [" ".join(LONG.split()[i : 2 * i + 1]) for i in range(FITTING)]
    expected = np.array([models.embedding(text) for text in kinds])
    picks = [rng.integers(FITTING, size=size) for size in (2000, *rng.integers(1, 9, 60))]
    with ThreadPoolExecutor(6) as clients:
        replies = clients.map(lambda p: ask(server, "/embed", inputs=[kinds[i] for i in p]), picks)
        for pick, reply in zip(picks, replies, strict=True):
            assert_close(reply, expected[pick])
    tokens = sum(int(pick.sum()) + 3 * len(pick) for pick in picks)
    assert metric(server, "tensord_tokens_total") == tokens
    assert tokens / 64 <= metric(server, "nv_inference_exec_count") < tokens / 32
