<?xml version='1.0' encoding='utf-8'?>
<configuration>
  <version>2</version>
  <readers>
    <reader>
      <dll>gadgetron_mricore</dll>
      <classname>GadgetIsmrmrdAcquisitionMessageReader</classname>
    </reader>
    <reader>
      <dll>gadgetron_mricore</dll>
      <classname>GadgetIsmrmrdWaveformMessageReader</classname>
    </reader>
  </readers>
  <writers>
    <writer>
      <dll>gadgetron_core_writers</dll>
      <classname>ImageWriter</classname>
    </writer>
  </writers>
  <stream>
    <external>
      <connect address="127.0.0.1" port="9003" />
      <configuration>
        <gadget>
          <dll>mocostream</dll>
          <classname>whiten_noise</classname>
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>accumulate_shots</classname>
          <property name="shot" value="blade" />
          <property name="angle_step_deg" value="null" />
          <property name="angle_sign" value="1" />
          <property name="first_angle_deg" value="0.0" />
          <property name="blade_counter" value="auto" />
          <property name="trajectory_scale" value="null" />
          <property name="fourier_sign" value="-1" />
          <property name="shift_applied" value="true" />
          <property name="wait_for_end" value="false" />
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>remove_oversampling</classname>
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>compress_coils</classname>
          <property name="loss" value="0.001" />
          <property name="min_channels" value="8" />
          <property name="max_channels" value="256" />
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>equalise_echoes</classname>
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>unfold_blades</classname>
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>track_viterbi</classname>
          <property name="shift_step" value="0.01" />
          <property name="shift_steps" value="20" />
          <property name="rotation_step_deg" value="2.0" />
          <property name="rotation_steps" value="15" />
          <property name="reach" value="2" />
          <property name="jump_cost" value="0.01" />
          <property name="depth" value="8" />
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>combine_coils</classname>
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>refine_poses</classname>
          <property name="radius" value="44" />
          <property name="rounds" value="4" />
          <property name="reference" value="null" />
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>preview</classname>
          <property name="every" value="0" />
        </gadget>
        <gadget>
          <dll>mocostream</dll>
          <classname>recover</classname>
          <property name="prior" value="wavelet" />
          <property name="strength" value="1.0" />
          <property name="iterations" value="8" />
          <property name="cg_steps" value="2" />
          <property name="penalty" value="0.1" />
        </gadget>
      </configuration>
    </external>
  </stream>
</configuration>
