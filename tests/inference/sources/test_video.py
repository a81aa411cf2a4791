"""Video in, and video and results by frame out."""

import csv
import json
import sys
from contextlib import closing
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

import maskwright
from maskwright.inference.sources.video import VideoReader

av = pytest.importorskip("av")
NTSC = Fraction(30000, 1001)


def scene(number, size=(96, 64)):
    """A red square that moves right along the top of a blue ground."""
    pixels = np.full((size[1], size[0], 3), (20, 90, 220), np.uint8)
    pixels[8:24, 4 * number : 4 * number + 16] = (230, 40, 40)
    return pixels


def film(path, ticks=range(6), size=(96, 64), codec="libx264", colours="yuv420p", turn=None):
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, NTSC)
        stream.width, stream.height, stream.pix_fmt = *size, colours
        if turn:
            stream.set_display_rotation(*turn)
        for number, tick in enumerate(ticks):
            frame = av.VideoFrame.from_ndarray(scene(number, size), "rgb24")
            frame.pts, frame.time_base = tick, 1 / NTSC
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def played(path):
    with av.open(str(path)) as file:
        stream = file.streams.video[0]
        assert (stream.codec_context.name, stream.pix_fmt) == ("h264", "yuv420p")
        frames = list(file.decode(stream))
        pixels = [frame.to_ndarray(format="rgb24").astype(int) for frame in frames]
        return pixels, [frame.time for frame in frames], stream.average_rate


def test_a_splash_plays_as_the_original_with_results_by_frame(stand_in, tmp_path):
    clip = film(tmp_path / "clip.mkv", size=(97, 63), codec="ffv1", colours="bgr0")
    Image.fromarray(scene(0)).save(tmp_path / "clip_000000.png")
    out = tmp_path / "out"
    maskwright.predict("model", clip.parent, out=out, style="splash", format="csv,labelme")
    frames, _, rate = played(out / "overlays/clip.mp4")
    assert (len(frames), frames[0].shape, rate) == (6, (64, 98, 3), NTSC)
    for number, frame in enumerate(frames):
        assert frame[16, 4 * number + 8] == pytest.approx([230, 40, 40], abs=10)
        assert np.ptp(frame[40:], axis=2).max() <= 3

    document = json.loads((out / "predictions.json").read_bytes())
    facts = {"file_name": "clip.mkv/000003", "width": 97, "height": 63}
    assert document["images"][3] == {"id": 4, **facts, "frame": 3, "seconds": 0.1001}
    assert document["annotations"][3]["bbox"] == [12, 8, 16, 16]
    counts = list(csv.reader((out / "counts.csv").read_text(encoding="utf-8").splitlines()))
    assert counts[4] == ["clip.mkv", "3", "0.1001", "0", "1", "1", "0.90000", ""]
    assert counts[7] == ["clip_000000.png", "", "", "0", "1", "1", "0.90000", ""]
    assert len(maskwright.read_dataset(out)) == 7


@pytest.mark.parametrize("model", ["mask-rcnn", "segnet"])
def test_an_overlay_keeps_the_size_and_an_uneven_pace(model, stand_in, tmp_path):
    stand_in(model)
    clip = film(tmp_path / "clip.mp4", ticks=[0, 1, 2, 9, 10, 30])
    out = maskwright.predict("model", clip, out=tmp_path / "out")
    frames, times, _ = played(out / "overlays/clip.mp4")
    assert frames[0].shape == (64, 96, 3)
    assert times == pytest.approx(played(clip)[1])
    assert len(list(out.glob("labels/clip.mp4/00000?.png"))) == 6 * (model == "segnet")


@pytest.mark.parametrize("turn", [(90, False), (180, False), (-90, False), (0, True), (90, True)])
def test_a_phones_video_is_set_upright(turn, stand_in, tmp_path):
    clip = film(tmp_path / "clip.mov", ticks=[0], turn=turn)
    out = maskwright.predict("model", clip, out=tmp_path / "out", style="splash")
    shown = np.rot90(scene(0), turn[0] // 90)[:, :: -1 if turn[1] else 1]
    (frame,), _, _ = played(out / "overlays/clip.mp4")
    assert ((frame[..., 0] > 160) != (shown[..., 0] > 160)).mean() < 0.01


@pytest.mark.parametrize("kind", ["avi", "mkv"])
def test_broken_videos_do_not_end_the_batch(kind, stand_in, tmp_path, caplog):
    whole = film(
        tmp_path / f"whole.{kind}", range(20), codec="mjpeg", colours="yuvj420p"
    ).read_bytes()
    (tmp_path / f"cut.{kind}").write_bytes(whole[: len(whole) * 3 // 4])
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "junk.mp4").write_text("not a video", encoding="utf-8")
    out = maskwright.predict("model", tmp_path, out=tmp_path / "out")
    for name in (f"cut.{kind}", "empty.mp4", "junk.mp4"):
        assert str(tmp_path / name) in caplog.text
    lengths = {path.name: len(played(path)[0]) for path in (out / "overlays").iterdir()}
    assert lengths.keys() == {"cut.mp4", "whole.mp4"}
    assert 0 < lengths["cut.mp4"] < lengths["whole.mp4"] == 20


def test_an_interrupted_video_plays(stand_in, tmp_path):
    def answer(pixels, card):
        if pixels[16, 2, 0] < 100 and pixels[16, 10, 0] < 100:
            raise KeyboardInterrupt
        return stand_in.objects_in(pixels, card)

    stand_in(answer=answer)
    with pytest.raises(KeyboardInterrupt):
        maskwright.predict("model", film(tmp_path / "clip.mp4"), out=tmp_path / "out")
    assert len(played(tmp_path / "out/overlays/clip.mp4")[0]) == 3
    assert len(json.loads((tmp_path / "out/predictions.json").read_bytes())["images"]) == 3


def test_without_pyav_the_cure_is_named(stand_in, tmp_path, monkeypatch, caplog):
    clip = film(tmp_path / "clip.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(maskwright.MaskwrightError):
        maskwright.predict("model", clip, out=tmp_path / "out")
    assert "pip install av" in caplog.text


def test_a_title_that_is_not_utf8_does_no_harm(stand_in, tmp_path):
    clip = film(tmp_path / "clip.avi", codec="mpeg4")
    clip.write_bytes(clip.read_bytes().replace(b"Lavf", b"Caf\xe9"))
    assert b"Caf\xe9" in clip.read_bytes()
    out = maskwright.predict("model", clip, out=tmp_path / "out")
    assert len(played(out / "overlays/clip.mp4")[0]) == 6


def frames_of(path):
    with closing(VideoReader(path)) as video:
        return list(video)


@pytest.mark.parametrize("suffix", ["avi", "mkv", "mp4", "mts"])
def test_b_frames_keep_an_even_pace(suffix, tmp_path, caplog):
    frames = frames_of(film(tmp_path / f"clip.{suffix}", range(16)))
    assert [frame.seconds for frame in frames] == [round(float(n / NTSC), 4) for n in range(16)]
    assert not caplog.text


@pytest.mark.parametrize(("layout", "bits"), [("gray16le", 16), ("gray12le", 12), ("gbrp16le", 16)])
def test_a_deep_recording_keeps_its_values(layout, bits, stand_in, tmp_path):
    count = 1 if "gray" in layout else 3
    values = np.random.default_rng(0).integers(0, 4096, (32, 64, count), np.uint16)
    with av.open(str(clip := tmp_path / "clip.mkv"), "w") as file:
        stream = file.add_stream("ffv1", 10)
        stream.width, stream.height, stream.pix_fmt = 64, 32, layout
        frame = av.VideoFrame.from_ndarray(values.squeeze(), layout)
        file.mux([*stream.encode(frame), *stream.encode()])
    assert np.array_equal(frames_of(clip)[0].pixels, values)
    out = maskwright.predict("model", clip, out=tmp_path / "out", format="coco")
    assert len(played(out / "overlays/clip.mp4")[0]) == 1
    assert np.array_equal(
        maskwright.core.images.read_image(next(out.glob("coco/images/*"))), values
    )


def test_a_phones_ten_bits_are_measured_and_shown_as_eight(tmp_path):
    (frame,) = frames_of(film(tmp_path / "clip.mkv", [0], codec="ffv1", colours="yuv420p10le"))
    assert frame.pixels[50, 50] == pytest.approx([20, 90, 220], abs=3)
    assert frame.values[50, 50] == pytest.approx([80, 360, 880], abs=12)


def test_a_clip_that_was_trimmed_without_recoding_is_whole(tmp_path, caplog):
    whole = film(tmp_path / "whole.mp4", range(20))
    with av.open(str(whole)) as source, av.open(str(clip := tmp_path / "clip.mp4"), "w") as file:
        stream = file.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            skipped = round(8 / NTSC / packet.time_base)
            packet.pts, packet.dts, packet.stream = (
                packet.pts - skipped,
                packet.dts - skipped,
                stream,
            )
            file.mux(packet)
    assert len(frames_of(clip)) == 12
    assert not caplog.text


def test_a_clip_whose_sound_goes_on_is_whole(tmp_path, caplog):
    with av.open(str(clip := tmp_path / "clip.mkv"), "w") as file:
        picture, sound = (
            file.add_stream("ffv1", 10),
            file.add_stream("pcm_s16le", 8000, layout="mono"),
        )
        picture.width, picture.height = 96, 64
        for number in range(3):
            file.mux(picture.encode(av.VideoFrame.from_ndarray(scene(number), "rgb24")))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.int16), "s16", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        file.mux([*sound.encode(silence), *picture.encode(), *sound.encode()])
    assert len(frames_of(clip)) == 3
    assert not caplog.text
