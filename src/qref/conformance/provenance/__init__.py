"""Which stored bits feed an element, and which a wrong kernel reads instead."""
