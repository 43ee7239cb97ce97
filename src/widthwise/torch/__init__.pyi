from .architecture import network as network
from .single import single_network as single_network
