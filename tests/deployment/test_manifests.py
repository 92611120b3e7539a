"""The files in docker/ fit their real schemas, each other, and the real binary."""

import ast
import importlib.metadata
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jsonschema
import kubernetes_validate
import pytest
import yaml

from tests.deployment.shipped import assert_reads_the_seven, run
from tests.support import BINARY, ROOT, Serve

KUBERNETES_VERSIONS = ["1.25", "1.37"]


def load(name: str) -> list[Any]:
    return list(yaml.safe_load_all((ROOT / "docker" / name).read_text()))


def packaged(package: str, path: str) -> str:
    return Path(importlib.metadata.distribution(package).locate_file(path)).read_text()


def kserve_schema(kind: str) -> dict[str, Any]:
    """JSON Schema from the field tables of KServe's SDK, which is generated from its API."""
    if inner := re.fullmatch(r"list\[(.*)\]", kind):
        return {"type": "array", "items": kserve_schema(inner[1])}
    if inner := re.fullmatch(r"dict\(str, (.*)\)", kind):
        return {"type": "object", "additionalProperties": kserve_schema(inner[1])}
    # The SDK names a V1alpha1WorkerSpec, but has no such class.
    if not kind.startswith("V1alpha1") or kind == "V1alpha1WorkerSpec":
        return {"type": {"str": "string", "bool": "boolean", "int": "integer"}.get(kind, "object")}
    module = re.sub(r"(?<=.)([A-Z])", r"_\1", kind).lower()
    source = packaged("kserve", f"kserve/models/{module}.py")
    types, names = (
        ast.literal_eval(re.search(table + r" = (\{.*?\})", source, re.DOTALL)[1])
        for table in ("openapi_types", "attribute_map")
    )
    return {
        "type": "object",
        "properties": {names[field]: kserve_schema(types[field]) for field in types},
        "required": [names[field] for field in re.findall(r"`(\w+)`, must not be `None`", source)],
        "additionalProperties": False,
    }


def validate_kubernetes(resource: Any) -> None:
    for version in KUBERNETES_VERSIONS:
        kubernetes_validate.validate(resource, version, strict=True)


def validate_kserve(runtime: Any) -> None:
    jsonschema.validate(runtime, kserve_schema("V1alpha1ServingRuntime"))
    # Its metadata and containers are Kubernetes' own types.
    spec = {"containers": runtime["spec"]["containers"]}
    validate_kubernetes(runtime | {"apiVersion": "v1", "kind": "Pod", "spec": spec})


def validate_compose(project: Any) -> None:
    path = "check_jsonschema/builtin_schemas/vendor/compose-spec.json"
    jsonschema.validate(project, json.loads(packaged("check-jsonschema", path)))


RESOURCES = {resource["kind"]: resource for resource in load("kubernetes.yaml")}
POD = RESOURCES["Deployment"]["spec"]["template"]
(RUNTIME,) = load("kserve.yaml")
(COMPOSE,) = load("compose.yaml")
CONTAINERS = [*POD["spec"]["containers"], *RUNTIME["spec"]["containers"]]


@pytest.mark.parametrize(
    ("validate", "document", "field"),
    [
        (validate_kubernetes, RESOURCES["Deployment"], "readinessProbe"),
        (validate_kubernetes, RESOURCES["Service"], "targetPort"),
        (validate_kubernetes, RESOURCES["PodDisruptionBudget"], "maxUnavailable"),
        (validate_kubernetes, RESOURCES["HorizontalPodAutoscaler"], "minReplicas"),
        (validate_kserve, RUNTIME, "autoSelect"),
        (validate_kserve, RUNTIME, "readinessProbe"),
        (validate_compose, COMPOSE, "stop_grace_period"),
    ],
)
def test_fits_a_schema_that_would_notice_a_typing_error(
    validate: Callable[[Any], None], document: Any, field: str
) -> None:
    validate(document)
    with pytest.raises(jsonschema.ValidationError):
        validate(json.loads(json.dumps(document).replace(field, field + "x")))


def test_selectors_and_ports_find_the_pod() -> None:
    labels = POD["metadata"]["labels"]
    service = RESOURCES["Service"]["spec"]
    assert service["selector"] == labels
    assert service["ports"][0]["targetPort"] == CONTAINERS[0]["ports"][0]["name"]
    for kind in "Deployment", "PodDisruptionBudget":
        assert RESOURCES[kind]["spec"]["selector"]["matchLabels"] == labels
    target = RESOURCES["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert target["name"] == RESOURCES["Deployment"]["metadata"]["name"]


def test_all_agree_on_the_grpc_port() -> None:
    (port,) = re.findall(r"TENSORD_GRPC_PORT=(\d+)", (ROOT / "docker/Dockerfile").read_text())
    for container in CONTAINERS:
        assert {"name": "TENSORD_GRPC_PORT", "value": port} in container["env"]
    assert {"name": "grpc", "containerPort": int(port)} in CONTAINERS[0]["ports"]
    assert RESOURCES["Service"]["spec"]["ports"][1]["targetPort"] == "grpc"
    assert set(re.findall(r"_GRPC-.*:(\d+)", (ROOT / "docker/haproxy.cfg").read_text())) == {port}
    assert COMPOSE["services"]["haproxy"]["environment"] == {"LISTEN_GRPC": f":{port}"}


def test_the_pod_has_time_to_drain() -> None:
    flags = dict(flag.split("=") for flag in CONTAINERS[0]["args"][1:])
    needed = int(flags["--drain-delay"]) + int(flags["--grace-period"])
    assert POD["spec"]["terminationGracePeriodSeconds"] > needed
    assert POD["spec"]["enableServiceLinks"] is False


def test_images_are_of_this_version() -> None:
    version = run(BINARY, "--version").split()[1]
    assert {container["image"] for container in CONTAINERS} == {f"tensord:{version}"}


def test_prometheus_and_haproxy_name_the_replicas() -> None:
    replicas = [f"{name}:8000" for name, spec in COMPOSE["services"].items() if "build" in spec]
    assert load("prometheus.yml")[0]["scrape_configs"][0]["static_configs"] == [
        {"targets": replicas}
    ]
    assert re.findall(r"REPLICA\d-(.*)\}", (ROOT / "docker/haproxy.cfg").read_text()) == replicas


@pytest.mark.parametrize("arguments", [CONTAINERS[0]["args"], COMPOSE["x-replica"]["command"]])
def test_the_binary_takes_the_arguments_and_answers_the_probes(
    serve: Serve, arguments: list[str]
) -> None:
    server = serve(*arguments[1:], "--drain-delay=0")
    assert_reads_the_seven(server)
    for probe in "startupProbe", "readinessProbe", "livenessProbe":
        assert server.get(CONTAINERS[0][probe]["httpGet"]["path"]).status == 200


@pytest.mark.parametrize("stored_as", ["model.tflite", "1/model.tflite"])
def test_under_kserve_the_model_takes_the_name_of_the_service(
    serve: Serve, tmp_path: Path, stored_as: str
) -> None:
    model = tmp_path / stored_as
    model.parent.mkdir(exist_ok=True)
    model.write_bytes((ROOT / "server/demo/digits.tflite").read_bytes())
    arguments = [
        argument.replace("/mnt/models", str(tmp_path)).replace("{{.Name}}", "my-service")
        for argument in CONTAINERS[1]["args"][1:]
    ]
    server = serve(*arguments, "--drain-delay=0")
    assert server.get("/v2/models/my-service/ready").status == 200
    assert server.get(CONTAINERS[1]["readinessProbe"]["httpGet"]["path"]).status == 200
    assert server.get(RUNTIME["spec"]["annotations"]["prometheus.kserve.io/path"]).status == 200
