"""Models as each format version wrote them. Their weights are a short pattern, so that they pack small."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")


@pytest.fixture
def unpacked(tmp_path):
    def unpack(name):
        (tmp_path / "model").write_bytes(gzip.decompress((Path(__file__).parent / name).read_bytes()))
        return tmp_path / "model"

    return unpack


def test_an_embedder_opens_whole(unpacked):
    from cellweave.models.embedder import Embedder, embed

    embedder = Embedder.load(unpacked("v1/embedder.safetensors.gz"))
    table = pd.DataFrame(np.sin(np.arange(120.0).reshape(40, 3) ** 2), columns=embedder.space.columns)
    mean, log_variance = embed(embedder.networks[2], embedder.space(table))
    np.testing.assert_allclose(mean[0, :3], [-3.5986, 5.6059, 17.2583], atol=1e-3)
    np.testing.assert_allclose(log_variance[:2], [-0.9936, 0.8588], atol=1e-3)


def test_a_registration_network_opens_whole(unpacked):
    from cellweave.registration.network import RegistrationNetwork
    from cellweave.registration.training import predict

    network = RegistrationNetwork.load(unpacked("v1/network.safetensors.gz"))
    image = torch.sin(torch.arange(128.0)[:, None] / 9 + torch.arange(128.0) / 5)
    np.testing.assert_allclose(
        predict(network, image, image.T).inverse()([[40, 70]]), [[75.15, 83.8]], atol=0.02
    )
