"""Clusters of request vectors."""

import numpy as np
from sklearn.cluster import AgglomerativeClustering, KMeans

from toolmask.selection.encoder import Floats

# Past this many, more vectors add time and hardly move the centres.
_MOST_VECTORS = 10_000


def k_means(vectors: Floats, per_cluster: int, most: int) -> Floats:
    distinct = np.unique(vectors, axis=0)
    distinct = np.random.default_rng(0).permutation(distinct)[:_MOST_VECTORS]
    count = min(max(len(distinct) // per_cluster, 1), most)
    centres: Floats = KMeans(count, n_init=1, random_state=0).fit(distinct).cluster_centers_
    return centres


def agglomerated(vectors: Floats, size: int) -> list[list[int]]:
    """Gives the rows of each cluster, which has about `size`."""
    if len(vectors) < 2 * size:
        return [list(range(len(vectors)))] if len(vectors) else []
    labels = AgglomerativeClustering(len(vectors) // size).fit_predict(vectors)
    return [np.flatnonzero(labels == label).tolist() for label in range(labels.max() + 1)]
