"""A state large enough that worker processes open its packs side by side."""

import errno
import os
import resource
import shutil

import psutil
import pytest

from lastgood.base import durable
from lastgood.base.progress import silent
from lastgood.errors import Damaged, LastgoodError
from support import trees

MIB = 1 << 20


@pytest.fixture
def large(site):
    repeated = trees.noise(3 * MIB, 1)
    site.write({f"small/{number}": trees.noise(3000, number % 150) for number in range(300)})
    site.write({"a long": trees.noise(30 * MIB + 7), "one": repeated, "z/twice": repeated * 2 + b"end"})
    with open(site.root / "holes", "wb") as file:
        file.write(repeated[:MIB])
        file.seek(20 * MIB)
        file.write(b"far behind")
    os.link(site.root / "one", site.root / "z/one again")
    (site.root / "a long").chmod(0o440)
    site.backup()
    return site


def test_shared_blocks_holes_and_files_that_span_packs_come_back_exactly(large):
    with open(large.root / "z/twice", "r+b") as file:
        file.seek(MIB)
        file.write(trees.noise(MIB, 2))
    large.backup()
    out, before, workers = large.folder / "out", set(psutil.Process().children()), set()
    large.operator.extract("ada", "latest", out, progress=lambda _: workers.update(psutil.Process().children()))
    assert workers - before
    assert trees.picture(out) == trees.picture(large.root)
    assert (out / "one").samefile(out / "z/one again")
    assert (out / "holes").stat().st_blocks * 512 < 2 * MIB


@pytest.mark.parametrize("harm", [os.unlink, trees.flip_bit])
def test_a_bad_pack_names_the_files_it_costs_and_leaves_nothing_half_written(large, harm):
    harm(max(large.packs(), key=lambda pack: pack.stat().st_size))
    with pytest.raises(Damaged, match=r"lacks the content of .*a long"):
        large.extract()
    assert not list(large.folder.glob("extracted-*"))
    assert trees.picture(large.extract("latest", "small") / "small") == trees.picture(large.root / "small")


def test_packs_that_are_bad_in_the_first_vault_come_from_the_second(large):
    shutil.copytree(large.vault, second := large.folder / "second")
    large.configure(vaults=[str(large.vault), str(second)])
    flipped, impostor, pipe, sound = large.packs()[:4]
    trees.flip_bit(flipped)
    # It decrypts, and its blocks match their ids: only its name gives it away.
    impostor.write_bytes(sound.read_bytes())
    pipe.unlink()
    os.mkfifo(pipe)
    assert trees.picture(large.extract()) == trees.picture(large.root)


def test_a_write_that_fails_is_explained_and_the_next_try_works(site):
    site.write({f"many/{number}": trees.noise(MIB, number) for number in range(20)})
    site.backup()

    def only_small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB // 2,) * 2)

    failed = site.run("extract", "ada", "latest", out := site.folder / "out", status=2, preexec_fn=only_small_files)
    assert ("File too large" in failed.stderr, out.exists()) == (True, False)
    site.run("extract", "ada", "latest", out)
    assert trees.picture(out) == trees.picture(site.root)


def test_a_write_that_fails_half_way_leaves_nothing_behind(large, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_the_disk(tick):
        if tick.done > 20 * MIB:
            monkeypatch.setattr(os, "pwrite", no_room)

    with pytest.raises(LastgoodError, match=r"extract into .*No space left"):
        large.operator.extract("ada", "latest", out := large.folder / "out", progress=fill_the_disk)
    assert not out.exists()


@pytest.mark.parametrize("flush", ["sync_folder", "sync_file_system"])
def test_a_disk_error_that_only_one_flush_sees_leaves_no_file_under_its_name(large, monkeypatch, flush):
    errors = [OSError(errno.EIO, os.strerror(errno.EIO))]

    def fail_once(folder):
        if errors and folder.name.startswith("extracted-"):
            raise errors.pop()

    monkeypatch.setattr(durable, "_FLUSH_SECONDS", 0.001)
    monkeypatch.setattr(durable, flush, fail_once)
    with pytest.raises(LastgoodError, match="Input/output error"):
        large.extract()
    assert not list(large.folder.glob("extracted-*"))


def test_a_reader_that_has_let_go_of_the_listings_to_restore_can_list_again(large):
    with large.operator._task("ada", "extract") as access:
        reader = access.open_snapshot(access.history().pick("latest"))
        entries = reader.entries()
        assert sum(len(piece.data) for batch in reader.pieces(entries, silent) for piece in batch) > 30 * MIB
        assert reader.entries() == entries
