"""Files in subfolders belong to an export as much as any other."""

import subprocess

import pytest
import support as s

import converters
from converters.output import names


@pytest.fixture
def base(tmp_path):
    return s.model_folder_with_templates(tmp_path / "base")


def test_they_are_listed_and_verified(base, out):
    assert s.TEMPLATE in converters.convert(s.LLAMA_RUN, out, config=base, sha256=True).files
    checked = subprocess.run(["sha256sum", "--check", "SHA256SUMS"], cwd=out, check=True, capture_output=True).stdout
    assert f"{s.TEMPLATE}: OK" in checked.decode()
    converters.verify(out, source=s.LLAMA_RUN)
    (out / s.TEMPLATE).write_text("with fools")
    s.fail(1, ["verify", out], f"{s.TEMPLATE} has changed")
    (out / s.TEMPLATE).unlink()
    s.fail(1, ["verify", out], f"{s.TEMPLATE} is missing")


def test_only_an_export_that_has_one_takes_the_second_format(base, out):
    converters.convert(s.LLAMA_RUN, out, config=base)
    assert s.read_json(out / "conversion.json")["format_version"] == 2
    s.write(out / "additional_chat_templates/.DS_Store", "litter")
    converters.convert(s.LLAMA_RUN, out, config=s.LLAMA_CONFIG, overwrite=True)
    assert s.read_json(out / "conversion.json")["format_version"] == 1
    assert not (out / "additional_chat_templates").exists()


@pytest.mark.parametrize(
    ("added", "named"),
    [
        ("additional_chat_templates/mine.jinja", "additional_chat_templates/mine.jinja"),
        ("additional_chat_templates/drafts/a.jinja", "additional_chat_templates/drafts/"),
        (f"{s.TEMPLATE}/now_a_folder.txt", f"{s.TEMPLATE}/"),
    ],
)
def test_overwrite_never_deletes_what_a_user_put_among_them(added, named, base, out):
    converters.convert(s.LLAMA_RUN, out, config=base)
    (out / s.TEMPLATE).unlink()
    mine = s.write(out / added, "mine")
    s.fail(4, ["orbax2hf", s.LLAMA_RUN, out, "--config", base, "--overwrite"], f"{named}. Move that away")
    assert mine.read_text() == "mine"


def test_a_batch_skips_a_step_only_while_they_are_there(base, out):
    def status():
        (result,) = converters.convert_steps(s.LLAMA_RUN, out / "{step}", config=base, overwrite=True)
        return result.status

    assert [status(), status()] == ["converted", "skipped"]
    (out / "1000" / s.TEMPLATE).unlink()
    assert status() == "converted"


@pytest.mark.parametrize("name", ["../a", "a/../../b", "/etc/passwd", "a//b", "a/./b", "a/", "a\0"])
def test_no_name_leaves_the_folder(name, out):
    with pytest.raises(converters.UsageError, match="cannot have a file named"):
        names.require_writable([name])
    converters.convert(s.LLAMA_RUN, out, mapping="raw")
    manifest = s.read_json(out / "conversion.json")
    s.write(out / "conversion.json", manifest | {"format_version": 2, "files": {name: {"size": 1, "crc32": "0"}}})
    s.fail(3, ["verify", out], "not the name of a file in its folder")


@pytest.mark.parametrize("files", [["a\nb"], [".ckpt-convert/lease"], ["config.json", "config.json/a"]])
def test_names_that_an_export_cannot_hold_are_refused(files):
    with pytest.raises(converters.UsageError, match="Rename"):
        names.require_writable(files)
