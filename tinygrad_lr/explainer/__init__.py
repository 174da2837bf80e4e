"""Shows a backward pass: step by step, in words, and as a page."""

from .records import Line, Share, Step, Value
from .story import Story, explain
