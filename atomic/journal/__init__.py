"""Events, the fold that turns them into run state, and the store that keeps them."""
