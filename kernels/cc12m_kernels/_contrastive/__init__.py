"""The softmax contrastive loss, with memory linear in the batch size.

operators.py iterates over blocks of the logit matrix, and shards.py communicates between ranks.
A `LossBackend` processes each block:

    torch     torch_backend.py
    triton    triton_backend.py, which launches triton_kernels.py

Shapes: N pairs in the batch, n pairs on this rank, D embedding width. A rank's logit matrix is
`[n, N]`, with a row for each of its images and a column for each text of the batch. Its own texts
come first, so the positives are on the diagonal.
"""
