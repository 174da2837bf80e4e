"""A small GPT that learns to continue a text, one character at a time.

By default it reads the language reference that Python keeps for `help()`. In half a minute it
learns spelling and layout; meaning takes a far larger model.

    python examples/gpt.py
    python examples/gpt.py --text my_book.txt --steps 5000 --prompt "Once upon"
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import tinygrad_lr as tl
from tinygrad_lr import nn
from tinygrad_lr.nn import functional as F

CONTEXT, WIDTH, HEADS, BLOCKS, BATCH = 32, 64, 4, 2, 32


class Block(nn.Module):
    """Attention moves information between positions, and then an MLP works on each by itself."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.ReLU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        batch, length, _ = x.shape
        # A query, a key and a value for each head, each of shape (batch, heads, length, width).
        q, k, v = self.qkv(self.norm(x)).view(batch, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        # is_causal hides what comes later, or the model would just read off the answer.
        heard = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(heard.transpose(1, 2).reshape(x.shape))
        return x + self.mlp(x)  # adding to x gives the gradient a short way back


class GPT(nn.Module):
    """For each position, a score for every character that could come next."""

    def __init__(self, characters):
        super().__init__()
        self.what, self.where = nn.Embedding(characters, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*[Block() for _ in range(BLOCKS)])
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, characters))

    def forward(self, codes):
        return self.head(self.blocks(self.what(codes) + self.where(tl.arange(codes.shape[1]))))


def snippets_of(data, count):
    return data[tl.randint(len(data) - CONTEXT, (count, 1)) + tl.arange(CONTEXT + 1)]


def loss_on(model, snippets):
    """The target is the snippet itself, one character on."""
    return F.cross_entropy(model(snippets[:, :-1]).flatten(0, 1), snippets[:, 1:].flatten())


@tl.no_grad()
def continued(model, codes, count, temperature):
    """Draw one character after another. A lower temperature favours the likely ones."""
    for _ in range(count):
        scores = model(tl.tensor([codes[-CONTEXT:]]))[0, -1]
        codes = [*codes, tl.multinomial(F.softmax(scores / temperature, dim=0), 1).item()]
    return codes


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--text", type=Path, help="a UTF-8 text file to learn from")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--lr", type=float, default=0.01, help="the learning rate at the start")
    parser.add_argument("--prompt", default="", help="the text to continue")
    parser.add_argument("--length", type=int, default=400, help="how many characters to write")
    parser.add_argument("--temperature", type=float, default=0.7, help="how daring its choices are")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=["cpu", "cuda"], default=tl.get_default_device())
    args = parser.parse_args(argv)
    if args.steps < 0 or not args.temperature > 0:
        parser.error("expected 0 or more steps, and a temperature above 0")
    tl.set_default_device(args.device)
    tl.manual_seed(args.seed)

    try:
        text = args.text.read_text("utf-8") if args.text else "\n".join(topics.values())
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {args.text} as UTF-8 text: {error}")
    if len(text) < 20 * CONTEXT:
        parser.error(f"the text has {len(text)} characters, and needs at least {20 * CONTEXT}")
    alphabet = sorted(set(text + args.prompt))
    code = {character: i for i, character in enumerate(alphabet)}
    data = tl.tensor([code[character] for character in text])
    cut = len(data) * 9 // 10
    train, held_out = data[:cut], snippets_of(data[cut:], 128)

    model, losses = GPT(len(alphabet)), []
    optimizer = tl.optim.AdamW(model.parameters(), lr=args.lr)
    schedule = tl.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps + 1)
    for step in range(args.steps + 1):
        if step % 250 == 0 or step == args.steps:
            with tl.no_grad():
                losses.append(loss_on(model, held_out).item())
            print(f"step {step:5}  held-out loss {losses[-1]:.3f}")
        if step < args.steps:
            optimizer.zero_grad()
            loss_on(model, snippets_of(train, BATCH)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()

    start = [code[character] for character in args.prompt or text[0]]
    codes = continued(model, start, args.length, args.temperature)
    print("".join(alphabet[i] for i in codes))
    return losses


if __name__ == "__main__":
    main()
