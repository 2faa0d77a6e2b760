"""Ways of damaging files and databases, from which the losses are made."""

import shutil
from contextlib import closing, contextmanager

import apsw

from corpus.subject import query
from support import trees


@contextmanager
def changing(folder):
    before = trees.picture(folder, times=False)
    yield
    assert trees.picture(folder, times=False) != before, "the harm changed nothing"


def files_in(folder, pattern="*"):
    found = sorted(path for path in folder.rglob(pattern) if path.is_file() and not path.is_symlink())
    assert found, f"{folder} holds no {pattern}"
    return found


def rewrite(file, change):
    """Git's objects are read-only, so the file is made writable for the moment."""
    mode = file.stat().st_mode
    file.chmod(mode | 0o200)
    file.write_bytes(change(file.read_bytes()))
    file.chmod(mode)


def zero_fill(file):
    rewrite(file, lambda content: bytes(len(content)))


def cut_short(file, share=0.5):
    rewrite(file, lambda content: content[: int(len(content) * share)])


def encrypt(file):
    rewrite(file, lambda content: trees.noise(len(content), file.name))


def empty_folder(folder):
    shutil.rmtree(folder)
    folder.mkdir()


def move_to_disk(subject, path):
    """The owner keeps it on a second disk, with a link in its place."""
    subject.disk.mkdir(exist_ok=True)
    path.symlink_to(path.rename(subject.disk / path.name))


def settled(database):
    """All of its content is moved into the main file, so that no log can mend what is done to that."""
    query(database, "PRAGMA wal_checkpoint(TRUNCATE)")
    return database


def delete_database(database):
    database.unlink()
    for suffix in ("-wal", "-shm"):
        database.with_name(database.name + suffix).unlink(missing_ok=True)


def replace_database(database, other):
    delete_database(database)
    shutil.copyfile(settled(other), database)


def change_rows(database, statement, *values):
    with closing(apsw.Connection(str(database))) as connection:
        connection.execute(statement, values).fetchall()
        assert connection.total_changes(), f"no row was touched by: {statement}"


def pages_of(database, table, kind):
    rows = query(settled(database), "SELECT pageno FROM dbstat WHERE name = ? AND pagetype = ?", table, kind)
    assert rows, f"{table} has no {kind} page"
    return [page for (page,) in rows]


def overwrite_pages(database, pages, fill=bytes):
    """`fill` is given the size of a page, and returns what to write."""
    [(size,)] = query(settled(database), "PRAGMA page_size")
    with database.open("r+b") as file:
        for page in pages:
            file.seek((page - 1) * size)
            file.write(fill(size))


def nightly(subject, items, nights, harm):
    """It harms an even share of the items each night, while the agent carries on."""
    items = list(items)
    step = max(1, round(len(items) / nights))
    for start in range(0, len(items), step):
        subject.carry_on()
        batch = items[start : start + step]
        with changing(subject.home):
            harm(batch)
        yield (start + len(batch)) / len(items)


def delete_files(files):
    for file in files:
        file.unlink()


def put_back_old(subject, path):
    """The copy from halfway through the subject's life, with the times that it had."""
    old = subject.old_root / path.relative_to(subject.root)
    if path.is_dir():
        shutil.rmtree(path)
        shutil.copytree(old, path, symlinks=True)
    else:
        shutil.copy2(old, path)


def shuffled(subject, items):
    return subject.prose.sample(list(items), len(items))
