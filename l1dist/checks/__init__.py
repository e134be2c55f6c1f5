"""Every judgement that can stop a job, each as a function from evidence to a message."""
