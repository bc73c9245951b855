"""PyTorch Geometric's models."""

import random
from typing import Any

import torch
from torch.nn import functional
from torch_geometric import nn as gnn

from apex_gpu.bench.programs.interface import Settings, Workload
from apex_gpu.bench.programs.torch_script import Script

# The size of the Cora citation graph.
NODES, EDGES, FEATURES, CLASSES = 2708, 10556, 1433, 7
ATOM_FEATURES = 9


def citations(script: Script) -> tuple[Any, int]:
    """The edges, which stay, and the number of nodes, whose features change."""
    nodes, edges = script.settings.size((NODES, EDGES), (20, 60))
    return torch.randint(nodes, (2, edges), device=script.device), nodes


def node_training(script: Script, model: Any) -> Workload:
    model, (edges, nodes) = script.checked(model.to(script.device)), citations(script)
    return script.training(
        torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4),
        lambda features, labels: functional.cross_entropy(model(features, edges), labels),
        lambda: (torch.rand(nodes, FEATURES), torch.randint(CLASSES, (nodes,))),
    )


def gcn_training(settings: Settings) -> Workload:
    return node_training(Script(settings), gnn.GCN(FEATURES, 64, 3, CLASSES, dropout=0.5))


def sage_training(settings: Settings) -> Workload:
    return node_training(Script(settings), gnn.GraphSAGE(FEATURES, 128, 3, CLASSES, dropout=0.5))


def gat_inference(settings: Settings) -> Workload:
    script = Script(settings)
    model = script.checked(gnn.GAT(FEATURES, 64, 3, CLASSES, heads=8).to(script.device).eval())
    edges, nodes = citations(script)
    return script.inference(
        lambda features: model(features, edges), lambda: (torch.rand(nodes, FEATURES),)
    )


def gin_training(settings: Settings) -> Workload:
    """Batches of molecules, so the numbers of nodes and edges change too."""
    script, sizes, molecules = Script(settings), random.Random(0), settings.size(32, 2)
    body, head = gnn.GIN(ATOM_FEATURES, 128, 5, norm="batch_norm"), torch.nn.Linear(128, 1)
    model = script.checked(torch.nn.ModuleList([body, head]).to(script.device))

    def inputs() -> tuple[Any, ...]:
        atoms = [sizes.randint(10, 40) for _ in range(molecules)]
        owners = torch.tensor([number for number, size in enumerate(atoms) for _ in range(size)])
        left = (owners[:-1] == owners[1:]).nonzero().flatten()
        bonds = torch.stack([torch.cat([left, left + 1]), torch.cat([left + 1, left])])
        return torch.randn(len(owners), ATOM_FEATURES), bonds, owners, torch.randn(molecules, 1)

    def compute_loss(atoms: Any, bonds: Any, owners: Any, targets: Any) -> Any:
        return functional.mse_loss(head(gnn.global_mean_pool(body(atoms, bonds), owners)), targets)

    return script.training(script.adamw(model.parameters()), compute_loss, inputs)
