"""Motion and sensor models. They name no filter."""
