import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")

from cellweave.errors import InputError  # noqa: E402
from cellweave.features.crops import crops  # noqa: E402
from cellweave.features.measure import measure  # noqa: E402
from cellweave.models import embedder, resnet  # noqa: E402
from cellweave.models.inputs import FeatureSpace  # noqa: E402
from cellweave.models.training import Examples, discriminant  # noqa: E402
from cellweave.models.transformer import Architecture, BayesianLinear, BayesianTransformer  # noqa: E402


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def test_a_bayesian_layer_has_its_stated_spread_and_divergence():
    layer, noise, values = BayesianLinear(3, 500, seeded()), seeded(1), torch.tensor([[1.0, 2.0, 2.0]])
    with torch.no_grad():
        layer.log_variance.fill_(np.log(0.04))
        # 0.04 * (1 + 4 + 4 from the weights, and 1 from the bias)
        assert float((layer(values, noise) - layer(values, None)).var()) == pytest.approx(0.4, rel=0.2)
        normal = torch.distributions.Normal
        expected = torch.distributions.kl_divergence(normal(layer.mean, 0.2), normal(0, 3**-0.5)).sum()
        assert float(layer.divergence()) == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.parametrize("family_tokens", [True, False])
def test_queries_and_keys_matter_only_with_several_tokens(family_tokens):
    network = BayesianTransformer([3, 4, 5], Architecture(family_tokens, linear_path=False), seeded())
    network(torch.randn(8, 12, generator=seeded()), seeded())[0].square().sum().backward()
    gradient = network.blocks[0].query_key_value.mean.grad[:, :128]
    assert bool(gradient.abs().max() > 1e-4) == family_tokens


def test_the_discriminant_keeps_what_carries_over():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(2, 400, 6))
    target[:, 2] = source[:, 2] + rng.normal(0, 0.1, 400)
    weights = np.linalg.norm(discriminant(source, target), axis=1)
    assert weights[2] > 10 * np.delete(weights, 2).max()


def test_useless_columns_are_dropped_and_a_gain_is_taken_out():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a_x": rng.lognormal(0, 0.3, 50), "a_same": 3.0, "b_none": np.nan})
    table.loc[4] = np.nan
    space = FeatureSpace.fit([table], {"a": ["a_x", "a_same"], "b": ["b_none"]}, plain=True)
    assert space.columns == ["a_x"]
    np.testing.assert_allclose(space(table * 7), space(table), atol=0.1)


def test_no_network_trains_on_the_links_that_it_scores(monkeypatch):
    seen = []
    monkeypatch.setattr(embedder, "train", lambda _, examples, *__: seen.append(set(examples.source)))
    rows = np.arange(90)
    examples, plain = Examples(rows, rows, rows[:, None], np.empty((0, 2))), Architecture(linear_path=False)
    embedder.cross_fit(None, examples, rows // 30, [1], plain, steps=1, seed=0, threads=1)
    assert seen == [set(rows[rows // 30 != fold]) for fold in range(3)]


def test_crops_show_one_cell_or_its_box():
    mask = np.zeros((40, 40), int)
    mask[10:20, 10:30], mask[20:30, 10:30] = 5, 9
    image = np.select([mask == 5, mask == 9], [50, 100])
    alone, boxes = (next(crops(mask, image, measure(mask), 16, kind)) for kind in (False, True))
    assert alone.shape == (2, 16, 16, 3)
    assert alone[0, 8, 8].tolist() == [0.5] * 3
    assert not alone[0, 13:].any()
    np.testing.assert_allclose(boxes[1, 1:-1], 1)


def test_resnet_equals_torchvisions_with_real_weights():
    from safetensors.torch import load_file
    from torchvision import models, transforms

    try:
        weights = resnet._download()
    except InputError as error:
        pytest.skip(str(error))
    plain = models.resnet50().eval()
    plain.load_state_dict(load_file(weights))
    plain.fc = torch.nn.Identity()
    batch = torch.rand(2, 3, 40, 40, generator=seeded())
    expected = plain(transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(batch)).detach()
    np.testing.assert_allclose(resnet.ResNet(4)(batch.permute(0, 2, 3, 1).numpy()), expected, atol=1e-3)


def test_resnet_never_runs_without_its_weights(tmp_path, monkeypatch):
    def offline(*_):
        raise OSError

    monkeypatch.setattr(resnet, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(resnet, "hf_hub_download", offline)
    with pytest.raises(InputError, match="--resnet-weights"):
        resnet.ResNet(2)
    embedder.save_file({"conv1.weight": np.zeros((64, 3, 7, 7), np.float32)}, tmp_path / "part")
    for path in (tmp_path / "part", tmp_path / "absent"):
        with pytest.raises(InputError, match="does not hold ResNet-50"):
            resnet.ResNet(2, path)
