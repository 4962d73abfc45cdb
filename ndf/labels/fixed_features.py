"""Fixed numbers that describe each example. They come from its own inputs, with no label and no download."""

import torch
from torch import Tensor
from torch.nn import functional

from ndf import seeds
from ndf.data.encoding.text import FIRST_WORD, PAD
from ndf.devices import bfloat16_pays
from ndf.learners.convnet import whitening_stem

WIDTH = 47  # With the bias, a proxy's input is then a multiple of the CPU's vector length.
FITTED = 8000  # The principal components come from about this many examples.
CHUNK = 500
PATCH = 5  # pixels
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
            return _patch_matches(inputs)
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


def _standardised(images: Tensor) -> Tensor:
    return functional.interpolate(images.permute(0, 3, 1, 2).float() / 64 - 2, 32, mode="area")


def _patch_responses(images: Tensor) -> Tensor:
    """Pool the responses to whitened patches over a coarse grid. They say more of a photo than pixels do."""
    filters = whitening_stem(_standardised(images[:: len(images) // CHUNK + 1]), patch=4).weight.data
    pooled = [
        functional.avg_pool2d(functional.conv2d(_standardised(part), filters, stride=2).relu_(), 5).sqrt_()
        for part in images.split(CHUNK)
    ]
    return torch.cat(pooled).flatten(1)


def _patch_matches(images: Tensor) -> Tensor:
    """Pool how well each place matches some whitened patches of the data (after Coates and Ng, 2011)."""
    patches = functional.unfold(_standardised(images[:: len(images) // CHUNK + 1]), PATCH, stride=PATCH)
    patches = patches.mT.flatten(0, 1)
    patches = patches - patches.mean(1, keepdim=True)
    variances, axes = torch.linalg.eigh(patches.T.cov())
    whitening = axes * (variances.clamp(min=0) + 3e-3).rsqrt() @ axes.T
    chosen = patches[torch.randint(len(patches), (PATCH_FILTERS,))] - patches.mean(0)
    filters = functional.normalize(chosen @ whitening) @ whitening
    dtype = torch.bfloat16 if bfloat16_pays(seeds.CPU, 1, 1) else torch.float32
    filters = (filters - filters.mean(1, keepdim=True)).view(-1, 3, PATCH, PATCH).to(dtype)

    def pooled(part: Tensor) -> Tensor:
        matches = functional.conv2d(_standardised(part).to(dtype, memory_format=torch.channels_last), filters)
        # This gives both signs of a match, less a threshold, without a second convolution.
        above, below = matches.clamp(min=0.5), matches.clamp_(max=-0.5)
        sides = [functional.adaptive_avg_pool2d(each, 3).float().abs() - 0.5 for each in (above, below)]
        return torch.cat(sides, 1).clamp_(min=0).sqrt_().flatten(1)

    return torch.cat([pooled(part) for part in images.split(32)])  # A small part stays in cache.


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
