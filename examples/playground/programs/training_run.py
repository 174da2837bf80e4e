"""Watch a network learn.

tl.watch goes round a training loop, and says what is wrong.
Nothing is wrong here, so break it: delete the zero_grad line,
set lr to 50, or end the model with nn.Softmax(dim=1).
"""

import tinygrad_lr as tl
from tinygrad_lr import nn

pixels, digits = tl.datasets.digits()
pixels = pixels / 16

tl.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
optimizer = tl.optim.SGD(model.parameters(), lr=0.3)

with tl.watch(model) as run:
    for _ in range(500):
        batch = tl.randint(len(pixels), (32,))
        scores = model(pixels[batch])
        loss = nn.functional.cross_entropy(scores, digits[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

print(run)
