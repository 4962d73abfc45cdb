"""Fixed numbers that describe each example. They come from its own inputs, with no label and no download."""

import torch
from torch import Tensor
from torch.nn import functional

from ndf import seeds
from ndf.data.encoding.text import FIRST_WORD, PAD
from ndf.learners.convnet import whitening_stem

WIDTH = 47  # With the bias, a proxy's input is then a multiple of the CPU's vector length.
FITTED = 8000  # The principal components come from about this many examples.
CHUNK = 500
TOPICS, RANDOM_UNITS, PATCH_FILTERS = 400, 700, 64  # These set the widths of the wide features.


@torch.no_grad()
def fixed_features(inputs: Tensor) -> Tensor:
    """Describe encoded images, texts or table rows by at most WIDTH numbers each, for a proxy learner."""
    inputs = inputs.cpu()
    with seeds.borrowed(0):
        if inputs.ndim == 4:
            return _principal_components(_patch_responses(inputs) if inputs.shape[-1] == 3 else inputs)
        return _principal_components(inputs if inputs.is_floating_point() else _topics(inputs, WIDTH + 1))


@torch.no_grad()
def wide_features(inputs: Tensor) -> Tensor:
    """Describe them by several hundred numbers each, on which a linear model is a fair classifier."""
    inputs = inputs.cpu()
    with seeds.borrowed(0):
        if inputs.ndim == 4 and inputs.shape[-1] == 3:
            return _patch_responses(inputs, PATCH_FILTERS)
        if inputs.ndim == 2 and not inputs.is_floating_point():
            return _topics(inputs, min(TOPICS, max(8, len(inputs) // 4)))
        return with_random_units(inputs)


def with_random_units(values: Tensor) -> Tensor:
    """Put random ReLU units beside the principal components, so that a linear model can bend."""
    components = _principal_components(values)
    width, random = components.shape[1], seeds.generator(0, "units")
    weights = torch.randn(width + 1, RANDOM_UNITS, generator=random, dtype=torch.float32)
    return torch.cat(
        [components, torch.addmm(weights[0] / 2, components, weights[1:] / width**0.5).relu_()], 1
    )


def _principal_components(values: Tensor) -> Tensor:
    values = values.flatten(1).float()
    values = values - values.mean(0)
    if values.shape[1] > WIDTH:
        sample = values[:: len(values) // FITTED + 1]
        _, strengths, axes = torch.pca_lowrank(sample, min(WIDTH, len(sample)), center=False, niter=3)
        values = values @ (axes / strengths.clamp(min=1e-6).sqrt())  # This goes halfway to whitening.
    return values / values.std().clamp(min=1e-6)


def _patch_responses(images: Tensor, random_filters: int = 0) -> Tensor:
    """Pool the responses to whitened patches over a coarse grid. They say more of a photo than pixels do."""

    def standardised(part: Tensor) -> Tensor:
        return functional.interpolate(part.permute(0, 3, 1, 2).float() / 64 - 2, 32, mode="area")

    filters = whitening_stem(standardised(images[:: len(images) // CHUNK + 1]), patch=4).weight.data
    if random_filters:
        mixtures = torch.randn(random_filters, len(filters), dtype=filters.dtype) / len(filters) ** 0.5
        filters = torch.tensordot(torch.cat([mixtures, -mixtures]), filters, 1)
    pooled = [
        functional.avg_pool2d(functional.conv2d(standardised(part), filters, stride=2).relu_(), 5).sqrt_()
        for part in images.split(CHUNK)
    ]
    return torch.cat(pooled).flatten(1)


def _topics(tokens: Tensor, count: int) -> Tensor:
    """Latent semantic analysis: the leading singular vectors of the texts' TF-IDF matrix."""
    from scipy.sparse import coo_array
    from sklearn.feature_extraction.text import TfidfTransformer
    from sklearn.utils.extmath import randomized_svd

    rows, places = (tokens >= FIRST_WORD).nonzero().T
    entries = torch.ones(len(rows)).numpy(), (rows.int().numpy(), tokens[rows, places].int().numpy())
    counts = coo_array(entries, shape=(len(tokens), int(tokens.max()) + 1)).tocsr()
    weighted = TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    vectors, strengths, _ = randomized_svd(weighted, count, n_iter=3 if count < 100 else 1, random_state=0)
    return torch.from_numpy(vectors * strengths)


def bag_of_words(tokens: Tensor, words: int, length: int) -> Tensor:
    """Keep up to `length` distinct words of each text, at random, from among the `words` commonest."""
    ids = tokens.masked_fill((tokens < FIRST_WORD) | (tokens >= FIRST_WORD + words), PAD).sort(1).values
    ids[:, 1:].masked_fill_(ids[:, 1:] == ids[:, :-1], PAD)
    luck = torch.rand(ids.shape, generator=seeds.generator(0, "words")) * (ids != PAD)
    return ids.gather(1, luck.topk(min(length, ids.shape[1])).indices)
