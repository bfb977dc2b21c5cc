<!-- A planar arm with a fork, and a puck. The dimensions are those of Haarnoja et al. (2018), "Composable Deep Reinforcement Learning". -->
<mujoco model="pusher">
  <compiler angle="radian"/>
  <option timestep="0.01" integrator="Euler" iterations="20" gravity="0 0 0"/>
  <visual>
    <headlight ambient="0.5 0.5 0.5" diffuse="0.45 0.45 0.45" specular="0 0 0"/>
    <quality offsamples="4"/>
  </visual>

  <default>
    <geom density="300" condim="1" margin="0.002"/>
    <!-- Actions lie in [-1, 1], and torques in [-3, 3]. -->
    <motor gear="3" ctrlrange="-1 1"/>
    <default class="link">
      <joint type="hinge" axis="0 0 1" damping="1" armature="0.04" range="-2.3213 2.3"/>
      <geom type="capsule" size="0.06" fromto="0 0 0 0.4 0 0" rgba="0 0.45 0.7 1"/>
    </default>
    <default class="fork">
      <geom type="capsule" size="0.04" rgba="0.34 0.71 0.91 1"/>
    </default>
    <!-- The post would touch the first link, and the floor would cut through the puck. -->
    <default class="scenery">
      <geom contype="0" conaffinity="0"/>
    </default>
  </default>

  <worldbody>
    <camera name="above" pos="0 -0.35 4" fovy="38"/>
    <geom name="floor" class="scenery" type="plane" pos="0 0 -0.15" size="4 4 1" rgba="1 1 1 1"/>
    <geom name="post" class="scenery" type="capsule" size="0.12" fromto="0 0 -0.1 0 0 0.1" rgba="0.35 0.35 0.35 1"/>
    <!-- The environment places the one marker that fits its goal, and hides the others. -->
    <site name="goal_xy" type="cylinder" pos="0 0 -0.145" size="0.17 0.002" rgba="0 0.62 0.45 0"/>
    <site name="goal_x" type="box" pos="0 0 -0.145" size="0.02 4 0.002" rgba="0 0.62 0.45 0"/>
    <site name="goal_y" type="box" pos="0 0 -0.145" size="4 0.02 0.002" rgba="0 0.62 0.45 0"/>

    <body name="upper_arm" childclass="link" pos="0 0 -0.075" euler="0 0 0.785">
      <joint name="shoulder" range="-2.5 2.5"/>
      <geom/>
      <body name="forearm" pos="0.4 0 0" euler="0 0 -0.785">
        <joint name="elbow"/>
        <geom/>
        <body name="hand" pos="0.4 0 0" euler="0 0 -1.57">
          <joint name="wrist"/>
          <geom/>
          <body name="fork" childclass="fork" pos="0.4 0 0">
            <geom fromto="0 -0.2 0 0 0.2 0"/>
            <geom fromto="0 -0.2 0 0.2 -0.2 0"/>
            <geom fromto="0 0.2 0 0.2 0.2 0"/>
          </body>
        </body>
      </body>
    </body>

    <!-- Contacts are as stiff as the body is heavy: a massless puck with armature would let the fork pass through. -->
    <body name="puck" pos="0 0 -0.1">
      <joint name="puck_x" type="slide" axis="1 0 0" damping="0.5"/>
      <joint name="puck_y" type="slide" axis="0 1 0" damping="0.5"/>
      <geom type="cylinder" size="0.1 0.1" mass="0.04" rgba="0.84 0.37 0 1"/>
    </body>
  </worldbody>

  <actuator>
    <motor joint="shoulder"/>
    <motor joint="elbow"/>
    <motor joint="wrist"/>
  </actuator>
</mujoco>
