"""We replace only what we wrote, and follow no link out of a run."""

import shutil
from pathlib import Path

import pytest
from tiny import ROOT, TINY

import mdm
from mdm.system.errors import UserError
from mdm.system.storage import Output, write_atomically

OUTPUT = Output(Path("out"), "results.json", ["rows.jsonl", "report-files"])
FIRST = {"results.json": '{"format": 1}', "rows.jsonl": "1", "report-files/old/a.tex": "a"}


def put(folder, files):
    for name, text in files.items():
        write_atomically(Path(folder, name), text.encode())


def write(files):
    with OUTPUT.replacing() as new:
        put(new, files)


def files_in(folder):
    paths = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}


def test_our_files_are_replaced_and_the_users_stay_even_among_them():
    write(FIRST)
    mine = {"notes.txt": "mine", "report-files/mine.tex": "mine"}
    put("out", mine)
    write(second := {"results.json": "{}", "report-files/new/b.tex": "b"})
    assert files_in("out") == mine | second
    assert not Path("out/report-files/old").exists()


@pytest.mark.parametrize("name", ["results.json", "rows.jsonl", "report-files", "report-files/figures/mine.pdf"])
def test_what_we_did_not_write_is_refused(name):
    put("out", mine := {name: '{"format": 1, "mine": true}'})
    with pytest.raises(UserError, match="it is not mdm's"):
        OUTPUT.check()
    assert files_in("out") == mine


@pytest.mark.parametrize("name", FIRST)
def test_a_file_of_ours_that_the_user_has_edited_is_theirs(name):
    write(FIRST)
    put("out", {name: '{"mine": true}'})
    with pytest.raises(UserError, match="would be replaced"):
        OUTPUT.check()


def test_damaged_results_can_be_written_again():
    write(FIRST)
    put("out", {"results.json": '{"for'})
    write(FIRST)
    assert files_in("out") == FIRST


def test_an_input_is_not_replaced_although_we_wrote_it():
    write(FIRST)
    with pytest.raises(UserError, match="input"):
        OUTPUT.check([Path("out/../out/rows.jsonl")])


@pytest.mark.parametrize(("name", "last"), [("eval", "results.json"), ("audit", "audit.json")])
def test_the_folders_of_an_earlier_release_are_ours(name, last):
    folder = Path(shutil.copytree(ROOT / "tests/fixtures/release-1/puma" / name, name))
    released = sorted(folder.iterdir())
    put(folder, {"report-files/task/summary.tex": "ours", "report-files/mine.tex": "mine"})
    output = Output(folder, last, [*(path.name for path in released if path.name != last), "report-files"])
    assert sorted(output.written()) == sorted([*released, folder / "report-files/task/summary.tex"])


@pytest.mark.parametrize("name", ["report-files", "report-files/old", ".results.json.partial"])
def test_no_link_among_results_is_followed(name):
    write(FIRST)
    put("elsewhere", {"a.tex": "a"})
    shutil.rmtree(Path("out", name), ignore_errors=True)
    Path("out", name).symlink_to(Path("elsewhere").absolute())
    with pytest.raises(UserError):
        write(FIRST | {"report-files/old/a.tex": "new"})
    assert files_in("elsewhere") == {"a.tex": "a"}


@pytest.mark.parametrize("name", ["eval", "checkpoints", "data"])
def test_a_resume_follows_no_link_out_of_a_received_run(cli, tiny_run, name):
    run = Path(shutil.copytree(tiny_run, "run"))
    (run / name).symlink_to((run / name).rename("elsewhere").absolute())
    before = {path: path.read_bytes() for path in Path("elsewhere").iterdir()}
    status, _, err = cli("train", "--resume", "--out", run, "--extend", 2)
    assert status == 2
    assert "is a link that leads out" in err
    assert before == {path: path.read_bytes() for path in Path("elsewhere").iterdir()}
    assert (run / "config.yaml").read_text() == (tiny_run / "config.yaml").read_text()


def test_a_file_is_not_written_through_a_link_in_place_of_its_sibling():
    put(".", {"thesis.tex": "mine"})
    Path(".config.yaml.partial").symlink_to("thesis.tex")
    put(".", {"config.yaml": "ours"})
    assert files_in(".") == {"thesis.tex": "mine", "config.yaml": "ours"}


def test_a_folder_with_the_users_own_config_is_no_run_to_resume(cli, tiny_run):
    before = "# My notes\n" + (tiny_run / "config.yaml").read_text()
    put("project", {"config.yaml": before})
    status, _, err = cli("train", "--resume", "--out", "project")
    assert status == 2
    assert "not a run that mdm began" in err
    assert [path.read_text() for path in Path("project").iterdir()] == [before]


def test_a_file_that_only_looks_unfinished_is_the_users():
    put("out", {"download.partial": "mine"})
    with pytest.raises(UserError, match="never overwritten"):
        mdm.train(TINY, out="out")
