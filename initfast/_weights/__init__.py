"""What a weight is: values that know no framework, no memory and no C."""
