"""The workloads as a PyTorch user would write them, with its fused library kernels and channels last."""

import inputs
import torch
import torch.nn.functional as F


def build(name, compiled):
    """Returns (work, state). work() runs once; state() lists the parameters. None: no such mode."""
    if compiled and name == "embedding_step":
        return None  # torch.compile has no sparse gradients.
    data, p = ([torch.from_numpy(a) for a in arrays] for arrays in inputs.make(name))
    data = [d.permute(0, 3, 1, 2) if d.ndim == 4 else d for d in data]
    p = [v.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last) if v.ndim == 4 else v for v in p]
    training = name.endswith("_step")
    optimizer = torch.optim.SGD([v.requires_grad_(training) for v in p], inputs.RATE)

    def network(x):
        for k, (size, stride, _, groups) in enumerate(inputs.NETWORKS[name.split("_")[0]]):
            w, scale, shift = p[3 * k : 3 * k + 3]
            convolve = F.conv2d if stride > 0 else F.conv_transpose2d
            y = convolve(x, w, stride=abs(stride), padding=(size - 1) // 2, groups=groups)
            y = F.batch_norm(y, *((None, None) if training else (shift, scale)), scale, shift, training, eps=1e-3)
            x = x + y.relu() if x.shape == y.shape else y.relu()
        return x.mean((2, 3)) @ p[-2] + p[-1]

    def embedding(words):
        return F.embedding_bag(words, p[0], sparse=True) @ p[1] + p[2]

    def mlp(x):
        return torch.addmm(p[5], torch.addmm(p[3], torch.addmm(p[1], x, p[0]).tanh(), p[2]).tanh(), p[4])

    model = dict(embedding_step=embedding, float64_step=mlp).get(name, network)
    model = torch.compile(model) if compiled else model

    def step():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(data[0]), data[1].long())
        loss.backward()
        optimizer.step()
        return loss.detach()

    def state():
        return [v.detach().permute(2, 3, 1, 0) if v.ndim == 4 else v.detach() for v in p]

    return step if training else lambda: model(data[0]), state
