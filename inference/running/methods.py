"""What a command's `model` and `priors` arguments ask for."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np

from data.errors import InputError

# By name: the stock model, and its hyperparameters. Both are imported when they are asked for.
STOCK = {
    "abundance": ("models.abundance:model", "models.priors:AbundancePriors"),
    "sparsity": ("models.sparsity:model", "models.priors:SparsityPriors"),
    "default": ("models.expression:model", "models.priors:ChangePriors"),
    "lnnmv": ("models.expression:lnnmv", "models.priors:LNNMVPriors"),
    "gaga": ("models.expression:gaga", "models.priors:GaGaPriors"),
    "mmdiff": ("models.expression:mmdiff", "models.priors:MMDiffPriors"),
    "censored": ("models.censored:model", "models.priors:CensoredPriors"),
    "censored-nb": ("models.censored:negative_binomial", "models.priors:NegativeBinomialPriors"),
}


class Method(NamedTuple):
    """A model and its hyperparameters. A classical test, such as `treat`, has neither."""

    name: str  # of the stock method that the model is, or is a variant of
    model: Any = None
    priors: Any = None  # None in a field that is to be learned

    @property
    def modules(self) -> list[str]:
        """Where the model is defined, which is where another process would look for it."""
        return [getattr(_innermost(self.model), "__module__", "__main__")] if self.model else []


def stock_method(name: str) -> Method:
    if name not in STOCK:
        return Method(name)
    model, priors = map(resolve_name, STOCK[name])
    return Method(name, model, priors())


def _innermost(model: Any) -> Any:
    """The function under any handlers, decorators and partials."""
    model = inspect.unwrap(model)
    return _innermost(model.func) if isinstance(model, partial) else model


def _imported(name: str, choices: Sequence[str]) -> Callable[..., None]:
    if ":" not in name:
        raise InputError(f"`model` must be {', '.join(choices)} or package.module:function, not {name}")
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"`model` {name} cannot be imported: {error}") from error


def _variant_of(model: Any, priors: Sequence[Any], choices: Sequence[str]) -> str:
    """The method whose hyperparameters a model is annotated with, or else was given.

    Failing both, it is the first whose stock model calls its data by the same name; or just the first.
    """
    try:
        signature = inspect.signature(model)
        signature.bind("data", "priors")
    except TypeError:
        raise InputError("`model` must be a NumPyro function of two arguments: the data and the priors") from None
    parameters = list(signature.parameters.values())
    stock = {name: stock_method(name) for name in choices if name in STOCK}
    annotated = [getattr(each.annotation, "__name__", str(each.annotation)) for each in parameters[1:2]]
    for kind in [*annotated, *(type(each).__name__ for each in priors)]:
        for name, (_, stock_priors) in STOCK.items():
            if kind.rpartition(".")[2] == stock_priors.partition(":")[2] and (name in stock or kind in annotated):
                if name not in stock:
                    raise InputError(f"`model` is a variant of {name}, but this command takes {', '.join(stock)}")
                return name
    first_names = {name: next(iter(inspect.signature(method.model).parameters)) for name, method in stock.items()}
    return next((name for name, first in first_names.items() if first == parameters[0].name), next(iter(stock)))


def _method(model: Any, priors: Sequence[Any], choices: Sequence[str]) -> Method:
    if isinstance(model, str) and model in choices:
        return stock_method(model)
    model = _imported(model, choices) if isinstance(model, str) else model
    return stock_method(_variant_of(model, priors, choices))._replace(model=model)


def _checked(priors: Any, stated: Mapping[str, Any]) -> Any:
    """`priors` with those of the `stated` values that are its own."""
    changes = {}
    for field in fields(priors):
        if (value := stated.get(field.name)) is not None:
            support, length = field.metadata["support"], field.metadata["length"]
            with suppress(TypeError, ValueError):
                number = np.asarray(value, float)
                sized = number.ndim == 0 or (number.ndim == 1 and length in (len(number), Ellipsis))
                if sized and np.isfinite(number).all() and np.all(support(number)):
                    changes[field.name] = number.tolist() if number.ndim == 0 else number
                    continue
            raise InputError(f"`priors`: {field.name} must be {field.metadata['words']}, not {value}")
    return replace(priors, **changes)


def _stated(priors: Sequence[Any]) -> dict[str, Any]:
    stated: dict[str, Any] = {}
    for each in priors:
        if not (is_dataclass(each) or isinstance(each, Mapping)):
            raise InputError("`priors` must be a dict of hyperparameters, or one of the dataclasses in models.priors")
        stated |= each if isinstance(each, Mapping) else vars(each)
    return stated


def choose_methods(model: Any, priors: Any, *roles: Sequence[str]) -> list[Method]:
    """One method for each of a command's `roles`. A role lists the names that can fill it, its default first.

    `model` and `priors` are as the user gave them: one of each, a list with one for each role, or None.
    """
    models, priors = (
        [] if each is None else each if isinstance(each, list | tuple) else [each] for each in (model, priors)
    )
    given = [_method(each, priors, [name for role in roles for name in role]) for each in models]
    stated, methods = _stated(priors), []
    for role in roles:
        if len(chosen := [method for method in given if method.name in role]) > 1:
            raise InputError(f"`model` has both {chosen[0].name} and {chosen[1].name}: give one")
        method = chosen[0] if chosen else stock_method(role[0])
        methods.append(method._replace(priors=method.priors and _checked(method.priors, stated)))
    known = [field.name for method in methods if method.priors for field in fields(method.priors)]
    if unknown := [name for name in stated if name not in known]:
        names = " and ".join(method.name for method in methods)
        raise InputError(f"`priors` has {unknown[0]}, but those of {names} are {', '.join(known) or 'none'}")
    return methods


def _label(model: Any) -> str:
    """Such as `scale(models.abundance:model, scale=0.1)`."""
    inner = model.func if isinstance(model, partial) else getattr(model, "fn", None)
    if inner is None:
        named = model if inspect.isroutine(model) else type(model)
        return f"{named.__module__}:{named.__qualname__}"
    settings = model.keywords if isinstance(model, partial) else vars(model)
    plain = [f"{name}={value!r}" for name, value in settings.items() if isinstance(value, int | float)]
    return f"{type(model).__name__}({', '.join([_label(inner), *plain])})"


def _plain(value: Any) -> Any:
    """A dataclass of hyperparameters or an array, as JSON takes it."""
    return vars(value) if is_dataclass(value) else np.asarray(value).tolist()


def record(methods: Sequence[Method], learned: Any = None) -> dict[str, str]:
    """What a result keeps of its methods: the models, their `priors`, and those hyperparameters that were `learned`."""
    facts = {
        "model": ", ".join(_label(method.model) if method.model else method.name for method in methods),
        "priors": json.dumps(
            {name: value for method in methods if method.priors for name, value in vars(method.priors).items()},
            default=_plain,
        ),
        "learned_priors": json.dumps(learned or {}, default=_plain),
    }
    sources = []
    for method in methods:
        if method.model and not method.modules[0].startswith("models."):
            with suppress(OSError, TypeError):  # a function that was typed at a prompt has none
                sources.append(inspect.getsource(_innermost(method.model)))
    return facts | ({"model_source": "\n".join(sources)} if sources else {})
