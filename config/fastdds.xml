<?xml version="1.0" encoding="UTF-8"?>
<!-- For nodes that may use the network. It only enlarges the shared-memory segment: with the
     default of 512 KB, best-effort subscribers on the same host lose many images and clouds. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>${AADS_SEGMENT_BYTES}</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="aads" is_default_profile="true">
    <rtps>
      <userTransports><transport_id>shared_memory</transport_id></userTransports>
    </rtps>
  </participant>
</profiles>
