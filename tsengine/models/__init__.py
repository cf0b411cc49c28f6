"""Five small example forecasters, as plain torch modules. Pickles name each one's file."""

from tsengine.models.markov import MarkovMLP
from tsengine.models.sales import SalesRNN
from tsengine.models.sunspot import SunspotCNN
from tsengine.models.symbol import SymbolRNN
from tsengine.models.temperature import TemperatureMLP

__all__ = ["MarkovMLP", "SalesRNN", "SunspotCNN", "SymbolRNN", "TemperatureMLP"]
