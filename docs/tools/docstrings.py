"""A Griffe extension that makes the API reference show what `help()` shows."""

import re

import griffe

DOCTEST = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class AsInHelp(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = DOCTEST.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)

    def on_class(self, *, cls, **_):
        for name, member in list(cls.members.items()):
            if not member.is_alias and member.is_attribute and (found := _function(member)):
                cls.set_member(name, _as_method(name, found, member))
        if "parameters" in cls.members and "__init__" not in cls.members:
            _add_family_signature(cls)


def _function(attribute):
    """The function that a line such as `score = decoding.score` makes a method of, if any."""
    if not isinstance(attribute.value, griffe.ExprName | griffe.ExprAttribute):
        return None
    # Within the class, the name in `predictive = predictive` would resolve to itself.
    first, *rest = str(attribute.value).split(".")
    try:
        target = attribute.modules_collection[".".join([attribute.module.resolve(first), *rest])]
    except KeyError, griffe.NameResolutionError, griffe.AliasResolutionError:
        return None
    return target if target.is_function else None


def _as_method(name, function, attribute):
    parameters = [griffe.Parameter("self"), *list(function.parameters)[1:]]
    return griffe.Function(
        name,
        parameters=griffe.Parameters(*parameters),
        returns=function.returns,
        docstring=function.docstring,
        lineno=attribute.lineno,
        endlineno=attribute.endlineno,
    )


def _add_family_signature(cls):
    """A family with no `__init__` takes each of its `parameters` as an argument."""
    declared = getattr(cls.members["parameters"], "value", None)
    if isinstance(declared, griffe.ExprDict):
        kind = griffe.ParameterKind.positional_or_keyword
        arguments = [
            griffe.Parameter(k.strip("'"), kind=kind, default="None") for k in declared.keys
        ]
        parameters = griffe.Parameters(griffe.Parameter("self", kind=kind), *arguments)
        cls.set_member("__init__", griffe.Function("__init__", parameters=parameters))
