"""Clusters of request vectors."""

import numpy as np
from sklearn.cluster import KMeans

from toolmask.selection.encoder import Floats

# Past this many, more vectors add time and hardly move the centres.
_MOST_VECTORS = 10_000


def k_means(vectors: Floats, per_cluster: int, most: int) -> Floats:
    distinct = np.unique(vectors, axis=0)
    distinct = np.random.default_rng(0).permutation(distinct)[:_MOST_VECTORS]
    count = min(max(len(distinct) // per_cluster, 1), most)
    centres: Floats = KMeans(count, n_init=1, random_state=0).fit(distinct).cluster_centers_
    return centres
