<?xml version="1.0" encoding="UTF-8"?>
<!-- The settings that Autoware's documentation asks for, with two changes that spare `sudo`:
     multicast is "true", which replaces `ip link set lo multicast on`, and the receive buffer's
     10 MB is a maximum, which replaces raising net.core.rmem_max. -->
<CycloneDDS xmlns="https://cdds.io/config">
  <Domain Id="any">
    <General>
      <Interfaces><NetworkInterface name="lo" multicast="true"/></Interfaces>
      <MaxMessageSize>65500B</MaxMessageSize>
    </General>
    <Discovery><ParticipantIndex>none</ParticipantIndex></Discovery>
    <Internal>
      <SocketReceiveBufferSize max="10MB"/>
      <Watermarks><WhcHigh>500kB</WhcHigh></Watermarks>
    </Internal>
  </Domain>
</CycloneDDS>
