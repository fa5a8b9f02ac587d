"""What reaches h2 of a client's bytes."""

import pytest
from h2.connection import H2Connection

from evalclimb.apps.isolation.proxy.http2 import _WithoutGoodbye


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_frames_after_a_goodbye_arrive_however_the_bytes_are_cut(size):
    client = H2Connection()
    client.initiate_connection()
    opening = client.data_to_send()
    client.increment_flow_control_window(7)
    more_room = client.data_to_send()
    client.close_connection()
    sent, frames = opening + client.data_to_send() + more_room, _WithoutGoodbye()
    assert b"".join(frames.passed(sent[at : at + size]) for at in range(0, len(sent), size)) == opening + more_room
