"""/openapi.json against the route table, and against what the routes really answer."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from tests.support import Serve, Server
from tests.support.server import ROOT
from tests.support.text_models import TextModels

KINDS = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "null": (type(None),),
}
INFER = {"inputs": [{"name": "x", "datatype": "UINT16", "shape": [1, 3], "data": [1, 2, 3]}]}
BODIES = {"infer": INFER, "infer_stream": INFER, "predict": {"instances": [[1, 2, 3]]}}
JSON = "application/json"
RANKING = {"query": "a", "texts": ["b"], "documents": ["b"]}
TEXT_BODIES = {"/v1/embeddings": {"input": "a"}, "/v1/rerank": RANKING, "/v2/rerank": RANKING}
TEXT_BODIES["/rerank"] = RANKING
TEXT_APIS = {"OpenAI", "Cohere", "text-embeddings-inference"}


def resolved(document: Any, node: Any) -> Any:
    if "$ref" not in node:
        return node
    _, _, kind, name = node["$ref"].split("/")
    return document["components"][kind][name]


def validate(document: Any, schema: Any, value: Any) -> None:
    schema = resolved(document, schema)
    for part in schema.get("allOf", []):
        validate(document, part, value)
    if "type" in schema:
        kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        assert any(type(value) in KINDS[kind] for kind in kinds), (schema, value)
    assert value in schema.get("enum", [value])
    assert all(name in value for name in schema.get("required", [])), (schema, value)
    for name, member in schema.get("properties", {}).items():
        if name in value:
            validate(document, member, value[name])
    for item in value if "items" in schema else []:
        validate(document, schema["items"], item)


def is_for_text(operation: Any) -> bool:
    return not TEXT_APIS.isdisjoint(operation["tags"])


def test_it_lists_the_routes_of_the_server(server: Server) -> None:
    table = re.findall(
        r'\{"(GET|POST)", "(.*?)",\s+TD_NEEDS_(\w+),', (ROOT / "server/routes/routes.c").read_text()
    )
    routes = {
        (
            method.lower(),
            path.replace("*", "{model}").replace("@", "{region}").replace("#", version),
            needs == "NOTHING",
        )
        for method, path, needs in table
        for version in ("", "/versions/{version}")
    }
    assert routes == {
        (method, path, operation.get("security") == [])
        for path, item in server.get("/openapi.json").json()["paths"].items()
        for method, operation in item.items()
        if method != "parameters"
    }


def test_each_route_answers_as_described(server: Server) -> None:
    document = server.get("/openapi.json").json()
    assert document["info"]["version"] == server.get("/v2").json()["version"]
    for template, item in sorted(document["paths"].items(), key=lambda p: p[0].endswith("/unload")):
        methods = [m for m in item.keys() - {"parameters"} if not is_for_text(item[m])]
        if not methods or "{region}" in template:  # test_shared_memory.py has the regions.
            continue
        (method,) = methods
        operation, body = item[method], BODIES.get(re.split("[/:]", template)[-1])
        for parameter in item.get("parameters", []) + operation.get("parameters", []):
            assert resolved(document, parameter)["in"] in ("path", "query", "header")
        if body:
            content = resolved(document, operation["requestBody"])["content"]
            validate(document, content["application/json"]["schema"], body)
        for model, response in [("UINT16", "200"), ("absent", "default")][: 1 + ("{" in template)]:
            reply = server.request(method.upper(), template.format(model=model, version=1), body)
            assert (reply.status == 200) == (response == "200"), (template, reply.body)
            content = resolved(document, operation["responses"][response]).get("content")
            assert bool(content) == bool(reply.body), template
            if content:
                kind = reply.headers.get_content_type()
                schema = content[kind]["schema"]
                for line in reply.body.splitlines() if kind.endswith("ndjson") else [reply.body]:
                    validate(
                        document, schema, json.loads(line) if "json" in kind else line.decode()
                    )
    server.post("/v2/repository/models/UINT16/load").checked()


def test_each_text_route_answers_as_described(
    serve: Serve, rng: np.random.Generator, tmp_path: Path
) -> None:
    server = serve(TextModels(rng, tmp_path).folder)
    document = server.get("/openapi.json").json()
    described = [
        (method.upper(), path, operation)
        for path, item in document["paths"].items()
        for method, operation in item.items()
        if method != "parameters" and is_for_text(operation)
    ]
    assert len(described) == 11
    for method, path, operation in described:
        model = "labels" if path == "/predict" else "ranks" if "rerank" in path else "embeds"
        body = TEXT_BODIES.get(path, {"inputs": "a"}) if method == "POST" else None
        if body:
            validate(document, operation["requestBody"]["content"][JSON]["schema"], body)
        for verb, response in [(method, "200"), ("PUT", "default")][: 1 + (path != "/")]:
            reply = server.request(verb, f"{path}?model={model}", body)
            assert (reply.status == 200) == (response == "200"), (path, reply.body)
            content = resolved(document, operation["responses"][response])["content"]
            validate(document, content[JSON]["schema"], reply.json())
