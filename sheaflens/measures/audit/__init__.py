"""Does a model use a direction for a task? Each module measures one side of that question."""
