"""The console in a real browser: `make check-console`."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit, softmax

from tests.console.browser import Page, open_page
from tests.integration.api import test_answers as answers
from tests.support import BINARY, Model, Serve, Server
from tests.support.server import ROOT
from tests.support.sounds import wav
from tests.support.text_models import TextModels

MARKUP = "<img src=x onerror=\"document.title='run'\">&amp;"
SEVEN = (ROOT / "server/demo/request.json").read_text().split(',\n  "outputs"')[0] + "\n}"
SCREENSHOTS = Path(os.environ.get("TENSORD_BUILD", BINARY.parent))


@pytest.fixture
def page() -> Iterator[Page]:
    with open_page() as page:
        yield page
        assert not [e for e in page.events if e["method"] == "Runtime.exceptionThrown"]
        sent = [e["params"] for e in page.events if e["method"] == "Network.requestWillBeSent"]
        urls = [request["request"]["url"].removeprefix("blob:") for request in sent]
        assert urls and all(url.startswith(("http://127.0.0.1:", "data:")) for url in urls)


def visit(page: Page, server: Server) -> None:
    page.call("Page.navigate", url=f"{server.url}/ui")


def test_markup_stays_text_and_a_key_opens_the_page(
    page: Page, serve: Serve, tmp_path: Path
) -> None:
    m = Model()
    pixels = m.input(np.zeros((1, 4, 4, 3), "f4"), name=MARKUP)
    m.output(m.op("MEAN", pixels, np.array([1, 2], "i4"), output_name=MARKUP + "out"))
    (tmp_path / "labels.txt").write_text(f"red\n{MARKUP}\nblue\n")
    Image.new("RGB", (40, 30), (51, 255, 102)).save(tmp_path / "green.png")
    server = serve(
        m.save(tmp_path / f"{MARKUP}.tflite"),
        *("--labels", tmp_path / "labels.txt", "--mean", 0, "--std", 255),
        env={"TENSORD_API_KEYS": "the-right-key"},
    )
    visit(page, server)
    page.wait_for("#login")
    page.type("#key", "a-wrong-key")
    page.click("#login button")
    page.wait_for("#notice", "key")
    assert not page.texts("#models button")
    page.screenshot(SCREENSHOTS / "console-key.png", 1280, 400, "light")
    page.type("#key", "the-right-key")
    page.click("#login button")
    page.wait_for("#name", MARKUP)
    assert page.texts("#models button") == [MARKUP]

    page.drop(tmp_path / "green.png")
    page.wait_for(".score")
    assert page.texts(".score span") == [MARKUP, "blue", "red"]
    assert page.texts(".score b") == ["1", "0.4", "0.2"]
    phases = [text.split()[0] for text in page.texts("#phases small")]
    assert phases == ["decode", "queue", "infer", "encode", "other"]

    edited = {"name": MARKUP, "datatype": "FP32", "shape": [2, 4, 4, 3], "data": [7, 5, 3]}
    page.type("#request", json.dumps({"inputs": [edited]}))
    page.click("#send")
    page.wait_for(".score", "red7")
    page.type("#request", json.dumps({"inputs": [edited | {"name": "<b>bold</b>"}]}))
    page.click("#send")
    page.wait_for("#outputs .error", "no input '<b>bold</b>'")
    assert page.evaluate("[document.title, document.images.length]") == ["tensord", 1]
    page.screenshot(SCREENSHOTS / "console-markup.png", 420, 900, "light")


def test_the_example_runs_and_load_shows(page: Page, serve: Serve) -> None:
    server = serve()
    visit(page, server)
    page.wait_for("#name", "digits")
    page.click("#send")
    page.wait_for(".score")
    assert len(page.texts(".score")) == 5
    page.click("#top")
    page.click("#send")
    page.wait_for("#outputs", "FP32 [1, 10]")
    deadline = time.monotonic() + 30
    while page.texts(".tile b")[2] != "3":
        assert time.monotonic() < deadline, page.texts(".tile")
        server.infer("digits", [np.zeros((3, 8, 8), "f4")])
    throughput, latency, _ = (float(text.replace(",", "")) for text in page.texts(".tile b"))
    assert throughput > 0 and latency > 0

    page.type("#request", SEVEN)
    page.click("#top")
    end = time.monotonic() + 6
    while time.monotonic() < end:
        server.post("/v2/models/digits/infer", SEVEN)
    page.click("#send")
    page.wait_for("small + .score", "seven")
    page.screenshot(SCREENSHOTS / "console-demo.png", 1320, 712, "light")


def test_a_photo_is_recognised(page: Page, serve: Serve, real_models: Path) -> None:
    names = ["mobilenet_v2_224_int8", "mobilenet_v2_224_uint8", "tiny_anomaly_int8"]
    labels = real_models / "labels/imagenet_labels.txt"
    server = serve(*(real_models / f"{name}.tflite" for name in names), "--labels", labels)
    visit(page, server)
    page.wait_for("#name", names[0])
    assert page.texts("#models button") == names
    page.click("#models button:nth-child(2)")
    page.wait_for("#name", names[1])
    page.drop(real_models / "photos/hot_dog.jpg")
    page.wait_for("small + .score", "hotdog")
    for scheme in ("light", "dark"):
        page.screenshot(SCREENSHOTS / f"console-{scheme}.png", 1280, 800, scheme)


def share_of_photo(page: Page, selector: str) -> list[float]:
    """Where an element lies on the photo of the result: left, top, right and bottom."""
    photo, part = (
        page.evaluate(f"document.querySelector('{name}').getBoundingClientRect().toJSON()")
        for name in (".photo img", selector)
    )
    sides = [("left", "x", "width"), ("top", "y", "height")]
    sides += [("right", "x", "width"), ("bottom", "y", "height")]
    return [(part[side] - photo[start]) / photo[size] for side, start, size in sides]


def test_boxes_and_masks_lie_over_a_turned_photo(page: Page, serve: Serve, tmp_path: Path) -> None:
    (tmp_path / "turned.jpg").write_bytes(answers.stored(answers.scene(), 6, "JPEG"))
    (tmp_path / "labels.txt").write_text(f"red\ngreen\n{MARKUP}\n")
    declared = answers.ultralytics(imgsz=[64, 64])
    (tmp_path / "finder.onnx").write_bytes(answers.with_metadata(answers.red_finder(), **declared))
    server = serve(
        tmp_path / "finder.onnx",
        answers.colour_segmenter("scores").save(tmp_path / "segmenter.onnx"),
        *("--labels", tmp_path / "labels.txt", "--mean", 0, "--std", 1),
    )
    visit(page, server)
    page.wait_for("#name", "finder")
    page.drop(tmp_path / "turned.jpg")
    page.wait_for(".box", MARKUP)
    expected = np.divide(answers.RECTANGLE, answers.scene().size * 2)
    assert share_of_photo(page, ".box") == pytest.approx(expected, abs=1 / 64)
    page.evaluate("(n => (n.value = 0.8, n.onchange()))(document.querySelector('#least'))")
    page.wait_for("#outputs", "Nothing found")

    page.click("#models button:nth-child(2)")
    page.wait_for("#name", "segmenter")
    page.drop(tmp_path / "turned.jpg")
    page.wait_for(".legend")
    assert page.texts(".legend small") == ["red", MARKUP]
    assert share_of_photo(page, ".mask") == pytest.approx([0, 0, 1, 1], abs=0.01)
    assert page.evaluate("document.title") == "tensord"


def test_published_models_draw_on_a_photo(page: Page, serve: Serve, real_models: Path) -> None:
    names = ["deeplabv3_257_fp32", "ssd_mobilenet_v1_coco_uint8"]
    visit(page, serve(*(real_models / f"{name}.tflite" for name in names)))
    page.wait_for("#name", names[0])
    page.drop(real_models / "photos/owl.jpg")
    page.wait_for(".legend", "bird")
    page.screenshot(SCREENSHOTS / "console-mask.png", 1280, 900, "dark")
    page.click("#models button:nth-child(2)")
    page.wait_for("#name", names[1])
    page.drop(real_models / "photos/hot_dog.jpg")
    page.wait_for(".box", "hot dog")
    page.screenshot(SCREENSHOTS / "console-boxes.png", 1280, 900, "light")


def test_each_window_of_a_sound_is_labelled(
    page: Page, serve: Serve, real_models: Path, tmp_path: Path
) -> None:
    tone = np.sin(2 * np.pi * 1000 * np.arange(46800) / 48000) / 2
    (tmp_path / "beep.wav").write_bytes(wav(np.concatenate([tone, np.zeros(25200)]), 48000))
    visit(page, serve(real_models / "yamnet_int8.tflite"))
    page.wait_for("#hint", "WAV")
    assert "sample_rate 16000" in "".join(page.texts("#ports span"))
    assert " from model file" in page.texts("#ports small")
    page.drop(tmp_path / "beep.wav")
    page.wait_for(".score")
    spans = [text.split(", ")[-1] for text in page.texts("#outputs > small")]
    assert spans == ["0 to 0.97 s", "0.97 to 1.5 s"]
    first, second = page.texts("small + .score span")
    assert first in ("Sine wave", "Beep, bleep") and second == "Silence"
    page.wait_until("document.querySelector('#player').duration === 1.5")
    page.screenshot(SCREENSHOTS / "console-sound.png", 1280, 900, "light")


@pytest.mark.parametrize("name", ["embeds", "ranks", "labels"])
def test_a_text_model_takes_lines(
    page: Page, serve: Serve, rng: np.random.Generator, tmp_path: Path, name: str
) -> None:
    models = TextModels(rng, tmp_path)
    visit(page, serve(tmp_path / name))
    page.wait_for("#name", name)
    page.type("#request", "a b\n\nc d e")
    page.click("#send")
    page.wait_for(".score")
    expected = {
        "embeds": models.embedding("a b") @ models.embedding("c d e"),
        "ranks": expit(models.relevance("a b", "c d e")),
        "labels": softmax(models.logits("a b")).max(),
    }
    assert float(page.texts(".score b")[0]) == pytest.approx(expected[name], rel=0.01)
