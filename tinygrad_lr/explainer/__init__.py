"""Shows a backward pass: step by step, in words, and as a page."""

from .records import Line, Share, Snapshot, Step
from .story import Story, explain
