from l1dist.store import cache

SCOPE = cache.FixedFolders(("s3://bucket/work",), "first")


def read(path, stored, start=None, stop=None):
    return cache.read(path, start, stop, lambda: stored[start:stop])


def test_a_file_is_kept_only_within_its_scope_and_attempt():
    with cache.keeping(SCOPE):
        cache.note_written("s3://bucket/work/a", b"old")
        cache.note_written("s3://bucket/worker/a", b"old")
        assert read("s3://bucket/work/a", b"new", 1, 3) == b"ld"
        assert read("s3://bucket/worker/a", b"new") == b"new"
    assert read("s3://bucket/work/a", b"new") == b"new"
    with cache.keeping(cache.FixedFolders(SCOPE.folders, "second")):
        assert read("s3://bucket/work/a", b"new") == b"new"


def test_the_file_that_was_used_longest_ago_makes_room(monkeypatch):
    monkeypatch.setattr(cache, "CAPACITY", 12)
    cache.clear()
    with cache.keeping(SCOPE):
        for name in "abcdae":
            read(f"s3://bucket/work/{name}", b"old")
        assert read("s3://bucket/work/a", b"new") == b"old"
        assert read("s3://bucket/work/b", b"new") == b"new"
