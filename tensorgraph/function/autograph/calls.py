def convert_callable(function, trace):
    return function
