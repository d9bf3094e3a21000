import torch

from detector.features.cache import FeatureCache


def test_cache_evicts_least_recently_used_and_detects_truncation(tmp_path):
    cache = FeatureCache(tmp_path, (4, 4), max_bytes=64)
    features = torch.empty(4, 4, dtype=torch.bfloat16)
    cache.write("a", torch.ones_like(features))
    cache.write("b", torch.ones_like(features))
    assert cache.read_into("a", features)
    assert features.eq(1).all()

    cache.write("c", torch.ones_like(features))
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["a", "c"]

    (tmp_path / "a.bf16").write_bytes(b"short")
    assert not cache.read_into("a", features)
    assert "a" not in cache
