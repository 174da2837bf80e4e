"""The checks of the exercises. They hold the answers, so try an exercise before you read them."""
